#version 460
// A product on cooperative matrices. Workgroup (x, y) multiplies ROWS rows of weights by CHUNK rows of activations.
// Both pass through shared memory as f16, DEPTH blocks at a time, while the next blocks are on their way.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "cooperative.glsl"
#include "weights.glsl"
#include "projection.glsl"

// Divides the blocks of a row.
layout(constant_id = 6) const uint DEPTH = 2;
// At least 64, and divides THREADS. Under GATE the first half is the gate's and the second the up matrix's.
layout(constant_id = 8) const uint ROWS = 128;
layout(constant_id = 9) const uint CHUNK = 128;
// The subgroups form a grid, this many along the weights' rows.
layout(constant_id = 10) const uint ACROSS = 4;

const uint ROW_FRAGMENTS = ROWS / ACROSS / SIDE, HALF_FRAGMENTS = ROW_FRAGMENTS / 2;
const uint TOKEN_FRAGMENTS = CHUNK * ACROSS * SUBGROUP / THREADS / SIDE;
const uint OUTPUTS = MODE == GATE ? ROWS / 2 : ROWS;
// Shared rows are counted in 16 bytes. An odd stride keeps neighbours in different banks.
const uint PIECES = 4 * DEPTH, STRIDE = PIECES + 1;
const uint WEIGHT_LOADS = (ROWS * DEPTH + THREADS - 1) / THREADS;
const uint INPUT_LOADS = (CHUNK * PIECES + THREADS - 1) / THREADS;

shared uvec4 shared_weights[ROWS * STRIDE], shared_inputs[CHUNK * STRIDE];

Stored next_weights[WEIGHT_LOADS];
uvec4 next_inputs[INPUT_LOADS];

// Which of the DEPTH blocks a thread's load `i` is for.
uint block_of(uint i) {
    return (thread_index() + i * THREADS) / ROWS;
}

// Threads with nothing to load repeat the loads of others, so that every address is valid.
void load(uint kind, Address tile, uint start) {
    uint thread = thread_index();
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        uint block = start + block_of(i) % DEPTH;
        next_weights[i] = fetch(kind, tile, thread % 32, block / 8, block % 8);
    }
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        uint piece = thread + i * THREADS, row = gl_WorkGroupID.x * CHUNK + piece / PIECES % CHUNK;
        next_inputs[i] = Words4(source).at[(row * blocks + start) * 4 + piece % PIECES];
    }
}

// A byte under the bits 0x6400 is the f16 1024 + byte, which spares a conversion.
uint widen_pair(uint kind, uint bytes, float scale, float offset) {
    bool is_signed = is(kind, Q6_K | Q8_0 | LEVELED);
    f16vec2 biased = unpackFloat2x16((bytes & 0x00ff00ffu) ^ (is_signed ? 0x64806480u : 0x64006400u));
    // Undoing Q6_K's factor of 4 here keeps small scales out of the subnormal range.
    float unit = is(kind, Q6_K) ? 0.25 : 1.0;
    precise f16vec2 exact = fma(biased, f16vec2(unit), f16vec2(unit * (is_signed ? -1152.0 : -1024.0)));
    return packFloat2x16(fma(exact, f16vec2(scale / unit), f16vec2(-offset)));
}

uvec4 widen(uint kind, uvec2 bytes, float scale, float offset) {
    return uvec4(widen_pair(kind, bytes.x, scale, offset), widen_pair(kind, bytes.x >> 8, scale, offset),
                 widen_pair(kind, bytes.y, scale, offset), widen_pair(kind, bytes.y >> 8, scale, offset));
}

// The block as f16, in the order of pack_halves.
Stored to_halves(uint kind, Stored stored, uint sub) {
    if (is(kind, F16)) return stored;
    Block block = decode(kind, stored, thread_index() % 32, sub);
    return Stored(widen(kind, block.front.xy, block.scales.x, block.offset),
                  widen(kind, block.front.zw, block.scales.x, block.offset),
                  widen(kind, block.back.xy, block.scales.y, block.offset),
                  widen(kind, block.back.zw, block.scales.y, block.offset));
}

void share(uint kind, uint start) {
    uint thread = thread_index(), row = thread % ROWS;
    // The outputs of GATE are the next operand, so its rows take the order of pack_halves.
    if (MODE == GATE) row = (row & ~3u) | (row & 1) << 1 | (row & 2) >> 1;
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        if (ROWS * DEPTH % THREADS == 0 || block_of(i) < DEPTH) {
            Stored halves = to_halves(kind, next_weights[i], (start + block_of(i)) % 8);
            uint at = row * STRIDE + 4 * block_of(i);
            shared_weights[at] = halves.a;
            shared_weights[at + 1] = halves.b;
            shared_weights[at + 2] = halves.c;
            shared_weights[at + 3] = halves.d;
        }
    }
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        uint piece = thread + i * THREADS;
        if (CHUNK * PIECES % THREADS == 0 || piece < CHUNK * PIECES) {
            shared_inputs[piece / PIECES * STRIDE + piece % PIECES] = next_inputs[i];
        }
    }
}

// A subgroup has the same fragments in each half of the rows, so it holds a gate beside its up value.
uint fragment_row(uint r) {
    return r / HALF_FRAGMENTS * (ROWS / 2) + (gl_SubgroupID % ACROSS * HALF_FRAGMENTS + r % HALF_FRAGMENTS) * SIDE;
}

uint fragment_token(uint t) {
    return (gl_SubgroupID / ACROSS * TOKEN_FRAGMENTS + t) * SIDE;
}

void main() {
    if (has_no_rows()) return;
    share_levels();
    uint first_output = gl_WorkGroupID.y * OUTPUTS, first_token = gl_WorkGroupID.x * CHUNK;
    uint kind, row = thread_index() % ROWS;
    Address tile = locate(min(first_output + row % OUTPUTS, width - 1) / 32, row >= OUTPUTS, kind);
    load(kind, tile, 0);

    Sums sums[ROW_FRAGMENTS * TOKEN_FRAGMENTS];
    [[unroll]] for (uint i = 0; i < ROW_FRAGMENTS * TOKEN_FRAGMENTS; i++) sums[i] = Sums(0.0);
    for (uint start = 0; start < blocks; start += DEPTH) {
        share(kind, start);
        barrier();
        load(kind, tile, min(start + DEPTH, blocks - DEPTH));
        [[unroll]] for (uint piece = 0; piece < PIECES; piece += SIDE / 8) {
            Right weights[ROW_FRAGMENTS];
            [[unroll]] for (uint r = 0; r < ROW_FRAGMENTS; r++) {
                coopMatLoad(weights[r], shared_weights, fragment_row(r) * STRIDE + piece, STRIDE, BY_COLUMNS);
            }
            [[unroll]] for (uint t = 0; t < TOKEN_FRAGMENTS; t++) {
                Left inputs;
                coopMatLoad(inputs, shared_inputs, fragment_token(t) * STRIDE + piece, STRIDE, BY_ROWS);
                [[unroll]] for (uint r = 0; r < ROW_FRAGMENTS; r++) {
                    sums[t * ROW_FRAGMENTS + r] = coopMatMulAdd(inputs, weights[r], sums[t * ROW_FRAGMENTS + r]);
                }
            }
        }
        barrier();
    }

    [[unroll]] for (uint t = 0; t < TOKEN_FRAGMENTS; t++) {
        [[unroll]] for (uint r = 0; r < (MODE == GATE ? HALF_FRAGMENTS : ROW_FRAGMENTS); r++) {
            uint column = first_output + fragment_row(r), at = (first_token + fragment_token(t)) * width + column;
            if (column >= width) continue;
            Sums result = sums[t * ROW_FRAGMENTS + r] * HEADROOM;
            if (MODE == GATE) {
                // This is left as small as the next operand is to be.
                Sums up = sums[t * ROW_FRAGMENTS + r + HALF_FRAGMENTS];
                [[unroll]] for (int i = 0; i < result.length(); i++) {
                    result[i] = clamp(swiglu(result[i], up[i]), -HALF_MAX, HALF_MAX);
                }
                coopMatStore(HalfSums(result), MatrixHalves(operand).at, at, width, BY_ROWS);
                continue;
            }
            if (MODE == ADD) {
                Sums residual;
                coopMatLoad(residual, MatrixFloats(floats).at, at, width, BY_ROWS);
                result += residual;
            }
            coopMatStore(result, MatrixFloats(floats).at, at, width, BY_ROWS);
        }
    }
}
