#version 460
// A product on int8 activations. Workgroup (x, y) multiplies tile y of the weights by TOKENS rows from x * TOKENS on.
// Each slice of 32 threads takes some of the columns, so weights load 512 bytes at a time and activations broadcast.

#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_integer_dot_product : require
#include "common.glsl"
#include "arrival.glsl"
#include "operand.glsl"
#include "weights.glsl"
#include "projection.glsl"
#include "integers.glsl"

// The blocks that a thread loads before it uses any: 1, 2, 4 or 8.
layout(constant_id = 6) const uint DEPTH = 8;
// Under ADD with few tiles, the workgroups along z that divide the columns further. There are then only TOKENS rows.
layout(constant_id = 8) const uint SPLITS = 1;

const uint SLICES = THREADS / 32;
// The slices that share a matrix.
const uint TEAM = MODE == GATE ? SLICES / 2 : SLICES;

shared vec4 slice_sums[SLICES * TOKENS * 8];
shared float slice_squares[SLICES * TOKENS];

void multiply(uint kind, Stored stored, uint lane, uint sub, Words4 records, uint first_record) {
    if (kind != F16) {
        add_block(decode(kind, stored, lane, sub), kind == Q6_K, (kind & OFFSET) != 0, records, first_record);
        return;
    }
    [[unroll]] for (uint token = 0; token < TOKENS; token++) {
        uint record = (first_record + token) * RECORD;
        if (MODE != ADD) squares[token] += uintBitsToFloat(records.at[record + 2]).z;
        [[unroll]] for (uint quad = 0; quad < 8; quad++) {
            sums[token] += dot(f16_quad(stored, quad), uintBitsToFloat(records.at[record + 3 + quad]));
        }
    }
}

// `kind` is a constant at each call, so each kind gets a loop without branches.
void accumulate(uint kind, Address tile, uint lane, uint member) {
    // These kinds take more registers a block, and their rows need not be whole spans.
    bool ragged = (kind & NARROW) != 0;
    uint depth = min(DEPTH, kind == F16 ? 2 : ragged ? 4 : 8);
    for (uint unit = member; unit * depth < blocks; unit += TEAM * SPLITS) {
        uint span = unit / (8 / depth), sub = unit % (8 / depth) * depth;
        Stored stored[DEPTH];
        [[unroll]] for (uint i = 0; i < DEPTH; i++) {
            uint within = ragged ? min(sub + i, blocks - 1 - 8 * span) : sub + i;
            if (i < depth) stored[i] = fetch(kind, tile, lane, span, within);
        }
        Words4 records = Words4(record_of(source, blocks, gl_WorkGroupID.x * TOKENS, unit * depth));
        [[unroll]] for (uint i = 0; i < DEPTH; i++) {
            if (i < depth && (!ragged || unit * depth + i < blocks)) {
                multiply(kind, stored[i], lane, sub + i, records, i * TOKENS);
            }
        }
    }
}

vec4 team_sum(uint first_slice, uint thread) {
    vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < TEAM; i++) sum += slice_sums[(first_slice + i) * TOKENS * 8 + thread];
    return sum;
}

void main() {
    uint tile = gl_WorkGroupID.y;
    if (MODE == PROJECT && skips != 0 && Words(wanted).at[tile] == 0) return;
    if (has_no_rows()) return;
    share_levels();

    // Saying that a slice is a subgroup lets a compiler load activations through its scalar unit.
    uint thread = thread_index(), lane = thread % 32, slice = SUBGROUP == 32 ? gl_SubgroupID : thread / 32;
    // At the end an octet finishes each token, four outputs a thread.
    bool finishes = thread < TOKENS * 8;
    uint row = gl_WorkGroupID.x * TOKENS + thread / 8, quad = tile * 8 + thread % 8;
    vec4 residual = vec4(0), gains = vec4(0);
    if (MODE == ADD && finishes) {
        residual = OutFloats4(floats).at[row * (width / 4) + quad];
        gains = Floats4(norm).at[quad];
    }

    [[unroll]] for (uint token = 0; token < TOKENS; token++) sums[token] = squares[token] = 0;
    uint kind, member = gl_WorkGroupID.z * TEAM + slice % TEAM;
    Address weights = locate(tile, slice >= TEAM, kind);
    if (is(kind, Q4_K)) accumulate(Q4_K, weights, lane, member);
    else if (is(kind, Q5_K)) accumulate(Q5_K, weights, lane, member);
    else if (is(kind, Q6_K)) accumulate(Q6_K, weights, lane, member);
    else if (is(kind, Q8_0)) accumulate(Q8_0, weights, lane, member);
    else if (is(kind, F16)) accumulate(F16, weights, lane, member);
    else if (is(kind, Q4_0)) accumulate(Q4_0, weights, lane, member);
    else if (is(kind, IQ4_NL)) accumulate(IQ4_NL, weights, lane, member);
    else if (is(kind, IQ4_XS)) accumulate(IQ4_XS, weights, lane, member);
    else if (is(kind, MXFP4)) accumulate(MXFP4, weights, lane, member);

    [[unroll]] for (uint token = 0; token < TOKENS; token++) {
        slice_sums[(slice * TOKENS + token) * 8 + lane / 4][lane % 4] = sums[token];
        if (MODE != ADD && lane == 0) slice_squares[slice * TOKENS + token] = squares[token];
    }
    barrier();
    uint at = row * (width / 4) + quad, split_quads = TOKENS * width / 4;
    if (SPLITS > 1) {
        if (finishes) FreshFloats4(split_sums).at[gl_WorkGroupID.z * split_quads + at] = team_sum(0, thread);
        if (!is_last(arrivals, tile, SPLITS)) return;
    }
    if (!finishes) return;

    vec4 result = SPLITS > 1 ? vec4(0) : team_sum(0, thread);
    [[unroll]] for (uint i = 0; SPLITS > 1 && i < SPLITS; i++) result += FreshFloats4(split_sums).at[i * split_quads + at];
    float total = 0;
    [[unroll]] for (uint i = 0; MODE != ADD && i < TEAM; i++) total += slice_squares[i * TOKENS + thread / 8];
    finish(row, quad, result + residual, MODE == GATE ? team_sum(TEAM, thread) : gains, total);
}
