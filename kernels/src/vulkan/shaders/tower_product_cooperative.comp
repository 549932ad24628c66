#version 460
// A vision tower's product on cooperative matrices. The subgroups divide the tile's outputs.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "cooperative.glsl"
#include "tower.glsl"

// Shared rows are counted in 16 bytes. An odd stride keeps neighbours in different banks.
const uint PIECES = 4, STRIDE = PIECES + 1, SUM_STRIDE = TILE / 4 + 1;
const uint SHARE = TILE * SUBGROUP / THREADS, ACROSS = SHARE / SIDE, DOWN = TILE / SIDE;

shared uvec4 shared_inputs[TILE * STRIDE], shared_weights[TILE * STRIDE];
shared vec4 shared_sums[SIDE * SUM_STRIDE];

uvec2 narrow(vec4 values) {
    values = clamp(values, -HALF_MAX, HALF_MAX);
    return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
}

void main() {
    uint first_output = gl_SubgroupID * SHARE;
    Sums sums[DOWN * ACROSS];
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = Sums(0.0);
    for (uint start = 0; start < depth; start += 8 * PIECES) {
        for (uint i = thread_index(); i < TILE * PIECES; i += THREADS) {
            uint row = i / PIECES, column = start + i % PIECES * 8, at = row * STRIDE + i % PIECES;
            shared_weights[at] = weight_piece(row, column);
            shared_inputs[at] = uvec4(narrow(input_quad(row, column)), narrow(input_quad(row, column + 4)));
        }
        barrier();
        [[unroll]] for (uint piece = 0; piece < PIECES; piece += SIDE / 8) {
            [[unroll]] for (uint a = 0; a < ACROSS; a++) {
                Right right;
                coopMatLoad(right, shared_weights, (first_output + a * SIDE) * STRIDE + piece, STRIDE, BY_COLUMNS);
                [[unroll]] for (uint d = 0; d < DOWN; d++) {
                    Left left;
                    coopMatLoad(left, shared_inputs, d * SIDE * STRIDE + piece, STRIDE, BY_ROWS);
                    sums[d * ACROSS + a] = coopMatMulAdd(left, right, sums[d * ACROSS + a]);
                }
            }
        }
        barrier();
    }
    [[unroll]] for (uint d = 0; d < DOWN; d++) {
        [[unroll]] for (uint a = 0; a < ACROSS; a++) {
            coopMatStore(sums[d * ACROSS + a], shared_sums, (first_output + a * SIDE) / 4, SUM_STRIDE, BY_ROWS);
        }
        barrier();
        for (uint i = thread_index(); i < SIDE * TILE / 4; i += THREADS) {
            uint row = i / (TILE / 4), quad = i % (TILE / 4);
            store_sums(d * SIDE + row, 4 * quad, shared_sums[row * SUM_STRIDE + quad]);
        }
        barrier();
    }
}
