#version 460
// A vision tower's kernels but for its product.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "tower.glsl"

// The number of a `gpu::tower::Kernel`.
layout(constant_id = 2) const uint KERNEL = 0;

shared float octets[THREADS / 8];

// The sum or the largest of every thread's value.
float of_all(float value, bool is_sum) {
    value = is_sum ? octet_sum(value) : octet_max(value);
    barrier();
    if (thread_index() % 8 == 0) octets[thread_index() / 8] = value;
    barrier();
    value = octets[0];
    for (uint octet = 1; octet < THREADS / 8; octet++) value = is_sum ? value + octets[octet] : max(value, octets[octet]);
    return value;
}

void norm() {
    uint first = gl_WorkGroupID.x * columns / 4;
    float sum = 0, squares = 0;
    for (uint quad = thread_index(); quad < columns / 4; quad += THREADS) sum += dot(Floats4(from).at[first + quad], vec4(1));
    float mean = of_all(sum, true) / float(columns);
    for (uint quad = thread_index(); quad < columns / 4; quad += THREADS) {
        vec4 centred = Floats4(from).at[first + quad] - mean;
        squares += dot(centred, centred);
    }
    float unit = inversesqrt(of_all(squares, true) / float(columns) + factor);
    for (uint quad = thread_index(); quad < columns / 4; quad += THREADS) {
        vec4 centred = Floats4(from).at[first + quad] - mean;
        OutFloats4(to).at[first + quad] = centred * unit * Floats4(weights).at[quad] + Floats4(bias).at[quad];
    }
}

vec2 pair_at(uint index) {
    return uintBitsToFloat(OutWords2(from).at[index / 2]);
}

// Two values from `column` on of the head at `head`, after a patch's rotation.
vec2 rotated(uint row, uint head, uint column) {
    uint middle = columns / 2, pair = column % middle;
    vec4 turns = Floats4(bias).at[(min(row, rows - 1) * middle + pair) / 2];
    vec2 a = pair_at(head + pair), b = pair_at(head + middle + pair);
    return column < middle ? a * turns.xz - b * turns.yw : a * turns.yw + b * turns.xz;
}

uint pack_pair(vec2 values) {
    return packHalf2x16(clamp(values, -HALF_MAX, HALF_MAX));
}

void rotate() {
    uint thread = gl_WorkGroupID.x * THREADS + thread_index(), width = from_stride / 3;
    uint first = thread / (depth / 2) * 2, column = thread % (depth / 2) * 2, cache = gl_WorkGroupID.y * to_stride * depth;
    if (first >= to_stride) return;
    vec2 values[2];
    [[unroll]] for (uint i = 0; i < 2; i++) {
        uint row = first + i, head = row * from_stride + gl_WorkGroupID.y * columns;
        vec2 key = vec2(0);
        values[i] = vec2(0);
        if (row < rows && column < columns) {
            key = rotated(row, head + width, column);
            values[i] = pair_at(head + 2 * width + column);
            if (column < columns / 2) {
                vec2 a = rotated(row, head, column), b = rotated(row, head, column + columns / 2);
                OutWords2(from).at[(head + column) / 2] = floatBitsToUint(a * factor);
                OutWords2(from).at[(head + column + columns / 2) / 2] = floatBitsToUint(b * factor);
            }
        }
        OutWords(weights).at[(cache + row * depth + column) / 2] = pack_pair(key);
    }
    OutWords(to).at[(cache + column * to_stride + first) / 2] = pack_pair(vec2(values[0].x, values[1].x));
    OutWords(to).at[(cache + (column + 1) * to_stride + first) / 2] = pack_pair(vec2(values[0].y, values[1].y));
}

void softmax() {
    OutFloats scores = OutFloats(advance(to, (gl_WorkGroupID.y * rows + gl_WorkGroupID.x) * to_stride * 4));
    float top = -1e30, sum = 0;
    for (uint i = thread_index(); i < columns; i += THREADS) top = max(top, scores.at[i]);
    top = of_all(top, false);
    for (uint i = thread_index(); i < columns; i += THREADS) sum += exp2(scores.at[i] - top);
    float unit = 1 / of_all(sum, true);
    for (uint i = thread_index(); i < to_stride; i += THREADS) scores.at[i] = i < columns ? exp2(scores.at[i] - top) * unit : 0;
}

void main() {
    if (KERNEL == 0) norm();
    if (KERNEL == 2) rotate();
    if (KERNEL == 3) softmax();
}
