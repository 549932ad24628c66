#version 460
// A vision tower's product in floats. Each of the 128 threads has 8 rows by 4 outputs.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "tower.glsl"

// The quads of inputs that pass through shared memory at a time. An odd stride keeps neighbours in different banks.
const uint QUADS = 4, STRIDE = QUADS + 1;

shared vec4 shared_inputs[TILE * STRIDE], shared_weights[TILE * STRIDE];

void main() {
    uint thread = thread_index(), first_row = thread / 16 * 8, first_output = thread % 16 * 4;
    vec4 sums[8];
    [[unroll]] for (uint r = 0; r < 8; r++) sums[r] = vec4(0);
    for (uint start = 0; start < depth; start += 4 * QUADS) {
        uint row = thread / 2, quad = thread % 2 * 2;
        uvec4 piece = weight_piece(row, start + 4 * quad);
        shared_weights[row * STRIDE + quad] = vec4(unpackHalf2x16(piece.x), unpackHalf2x16(piece.y));
        shared_weights[row * STRIDE + quad + 1] = vec4(unpackHalf2x16(piece.z), unpackHalf2x16(piece.w));
        shared_inputs[row * STRIDE + quad] = input_quad(row, start + 4 * quad);
        shared_inputs[row * STRIDE + quad + 1] = input_quad(row, start + 4 * quad + 4);
        barrier();
        for (uint q = 0; q < QUADS; q++) {
            uint at = first_output * STRIDE + q;
            mat4 four = mat4(shared_weights[at], shared_weights[at + STRIDE], shared_weights[at + 2 * STRIDE],
                             shared_weights[at + 3 * STRIDE]);
            [[unroll]] for (uint r = 0; r < 8; r++) sums[r] += shared_inputs[(first_row + r) * STRIDE + q] * four;
        }
        barrier();
    }
    [[unroll]] for (uint r = 0; r < 8; r++) store_sums(first_row + r, first_output, sums[r]);
}
