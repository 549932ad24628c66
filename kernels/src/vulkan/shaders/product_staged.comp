#version 460
// A prompt's product on int8 activations, for quantized weights. Workgroup (x, y) multiplies tile y by TEAM * TOKENS rows.
// Each slice of 32 threads decodes one block into shared memory, and multiplies the blocks of its whole team by TOKENS rows.

#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_integer_dot_product : require
#include "common.glsl"
#include "operand.glsl"
#include "weights.glsl"
#include "projection.glsl"
#include "integers.glsl"

const uint SLICES = THREADS / 32;
// The slices that share a matrix.
const uint TEAM = MODE == GATE ? SLICES / 2 : SLICES;

// First by [slice][front, back or factors][lane], and at the end the sums by [slice][token][quad].
shared uvec4 stage[SLICES * TOKENS * 8];
shared float row_squares[TEAM * TOKENS];

// The tests of `kind` are the same for a whole slice.
Stored fetch_any(uint kind, Address tile, uint lane, uint block) {
    uint span = block / 8, sub = block % 8;
    if (is(kind, Q4_K)) return fetch(Q4_K, tile, lane, span, sub);
    if (is(kind, Q5_K)) return fetch(Q5_K, tile, lane, span, sub);
    if (is(kind, Q6_K)) return fetch(Q6_K, tile, lane, span, sub);
    if (is(kind, Q8_0)) return fetch(Q8_0, tile, lane, span, sub);
    if (is(kind, Q4_0)) return fetch(Q4_0, tile, lane, span, sub);
    if (is(kind, IQ4_NL)) return fetch(IQ4_NL, tile, lane, span, sub);
    return fetch(is(kind, IQ4_XS) ? IQ4_XS : MXFP4, tile, lane, span, sub);
}

void main() {
    share_levels();
    uint thread = thread_index(), lane = thread % 32, slice = SUBGROUP == 32 ? gl_SubgroupID : thread / 32;
    uint tile = gl_WorkGroupID.y, member = slice % TEAM, first_row = gl_WorkGroupID.x * TEAM * TOKENS, kind;
    Address weights = locate(tile, slice >= TEAM, kind);
    [[unroll]] for (uint token = 0; token < TOKENS; token++) sums[token] = squares[token] = 0;

    Stored stored = fetch_any(kind, weights, lane, min(member, blocks - 1));
    for (uint first = 0; first < blocks; first += TEAM) {
        Block block = decode(kind, stored, lane, min(first + member, blocks - 1) % 8);
        stage[slice * 96 + lane] = block.front;
        stage[slice * 96 + 32 + lane] = block.back;
        stage[slice * 96 + 64 + lane] = floatBitsToUint(vec4(block.scales, block.offset, 0));
        barrier();
        stored = fetch_any(kind, weights, lane, min(first + TEAM + member, blocks - 1));
        [[dont_unroll]] for (uint i = 0; i < min(TEAM, blocks - first); i++) {
            uint at = (slice - member + i) * 96 + lane;
            vec4 factors = uintBitsToFloat(stage[at + 64]);
            Words4 records = Words4(record_of(source, blocks, first_row + member * TOKENS, first + i));
            add_block(Block(stage[at], stage[at + 32], factors.xy, factors.z), (KINDS & Q6_K) != 0, (KINDS & OFFSET) != 0,
                      records, 0);
        }
        barrier();
    }

    [[unroll]] for (uint token = 0; token < TOKENS; token++) {
        stage[(slice * TOKENS + token) * 8 + lane / 4][lane % 4] = floatBitsToUint(sums[token]);
        if (MODE != ADD && lane == 0 && slice < TEAM) row_squares[slice * TOKENS + token] = squares[token];
    }
    barrier();
    // An octet finishes each row, four outputs a thread.
    for (uint at = thread; at < TEAM * TOKENS * 8; at += THREADS) {
        uint row = first_row + at / 8, quad = tile * 8 + at % 8;
        vec4 result = uintBitsToFloat(stage[at]), other = vec4(0);
        if (MODE == GATE) other = uintBitsToFloat(stage[TEAM * TOKENS * 8 + at]);
        if (MODE == ADD) result += OutFloats4(floats).at[row * (width / 4) + quad], other = Floats4(norm).at[quad];
        finish(row, quad, result, other, MODE == ADD ? 0 : row_squares[at / 8]);
    }
}
