#version 460
// Attention on cooperative matrices, with a running softmax, STEP positions at a time. Each subgroup has SIDE queries.
// Which lane holds which element of a matrix is unspecified, so whatever is done row by row goes through shared
// memory. So do keys and values, because RADV loads a matrix from a buffer one element at a time.
//
// The sums of a head of 256 would not fit in registers, so each strip of it has a workgroup, and both compute the scores.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "cooperative.glsl"
#include "attention.glsl"

const uint STEP = 32, QUERIES = THREADS / SUBGROUP * SIDE, FRAGMENTS = HEAD_DIM / SIDE;
const uint STRIPS = HEAD_DIM > 128 ? 2 : 1, STRIP = HEAD_DIM / STRIPS, STRIP_FRAGMENTS = STRIP / SIDE;
// The fragments of the queries that stay in registers. Any others are read at each use.
const uint HELD = FRAGMENTS - (STRIPS - 1) * 2;
// The lanes that share a query, and how many times 8 positions each takes.
const uint LANES = SUBGROUP / SIDE, EIGHTS = STEP / 8 / LANES;
// Shared rows are counted in 16 bytes. An odd stride keeps neighbours in different banks.
const uint FLOAT_STRIDE = STEP / 4 + 1, HALF_STRIDE = STEP / 8 + 1, KEY_STRIDE = HEAD_DIM / 8 + 1;

shared vec4 floats[QUERIES * FLOAT_STRIDE];
shared uvec4 weights[QUERIES * HALF_STRIDE];
// Keys as [position][dimension], and then values as [dimension][position].
shared uvec4 staged[STRIPS > 1 ? STEP * KEY_STRIDE : STRIP * HALF_STRIDE];

void stage_keys(Address head, uint slot) {
    for (uint i = thread_index(); i < STEP * HEAD_DIM / 8; i += THREADS) {
        uint sixteen = i / (2 * STEP), within = i % (2 * STEP);
        uint index = (sixteen * POSITIONS + slot) * 2 + within;
        uvec4 piece = BYTES ? narrowed(key_piece(head, index, false)) : Words4(head).at[index];
        staged[within / 2 * KEY_STRIDE + 2 * sixteen + i % 2] = piece;
    }
}

void stage_values(Address head, uint slot, uint first_dimension) {
    for (uint i = thread_index(); i < STEP * STRIP / 8; i += THREADS) {
        uint eight = i / (2 * STRIP) * 2 + i % 2, within = i / 2 % STRIP, dimension = first_dimension + within;
        uint index = KEY_PIECES + ((slot / 16 + eight / 2) * HEAD_DIM + dimension) * 2 + eight % 2;
        staged[within * HALF_STRIDE + eight] =
            BYTES ? narrowed(value_piece(head, slot / 8 + eight, dimension, false)) : Words4(head).at[index];
    }
}

// The highest score so far, and this lane's share of the sum of the weights.
float highest = MASKED, total = 0;

// Turns a query's scores into weights, of which those after `last` are zero. Returns what earlier sums fade by.
float weigh(uint query, uint share, int last) {
    vec4 scores[2 * EIGHTS], tops = vec4(highest);
    [[unroll]] for (uint i = 0; i < 2 * EIGHTS; i++) {
        uint quad = 2 * EIGHTS * share + i;
        bvec4 later = greaterThan(int(4 * quad) + ivec4(0, 1, 2, 3), ivec4(last));
        scores[i] = mix(floats[query * FLOAT_STRIDE + quad], vec4(MASKED), later);
        tops = max(tops, scores[i]);
    }
    float top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    [[unroll]] for (uint bit = SIDE; bit < SUBGROUP; bit *= 2) top = max(top, subgroupShuffleXor(top, bit));
    float fade = exp2(highest - top);
    highest = top;
    total *= fade;
    [[unroll]] for (uint i = 0; i < EIGHTS; i++) {
        vec4 low = exp2(scores[2 * i] - top), high = exp2(scores[2 * i + 1] - top);
        total += dot(low + high, vec4(1));
        weights[query * HALF_STRIDE + EIGHTS * share + i] =
            uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
    }
    return fade;
}

Left query_fragment(uint first_query, uint index) {
    Left fragment;
    coopMatLoad(fragment, MatrixHalves(queries).at, first_query * HEAD_DIM + index * SIDE, HEAD_DIM, BY_ROWS);
    return fragment;
}

void main() {
    Task task = task_of(QUERIES);
    uint split = gl_WorkGroupID.z / STRIPS, first_dimension = gl_WorkGroupID.z % STRIPS * STRIP;
    if (split >= task.blocks) return;
    uint first = gl_SubgroupID * SIDE, query = first + gl_SubgroupInvocationID % SIDE;
    uint share = gl_SubgroupInvocationID / SIDE, position = (task.ordinal + query) / group;

    Left asked[HELD];
    Sums sums[STRIP_FRAGMENTS];
    [[unroll]] for (uint f = 0; f < HELD; f++) asked[f] = query_fragment(task.first_query + first, f);
    [[unroll]] for (uint f = 0; f < STRIP_FRAGMENTS; f++) sums[f] = Sums(0.0);

    // Two steps make a block, after which come the other splits' blocks.
    uint end = task.blocks * POSITIONS, leap = STEP + (splits - 1) * POSITIONS;
    for (uint start = split * POSITIONS; start < end; start += start % POSITIONS == 0 ? STEP : leap) {
        Address head = cache_head(block_at(task.table, start / POSITIONS), task.kv_head);
        stage_keys(head, start % POSITIONS);
        barrier();
        for (uint slot = 0; slot < STEP; slot += SIDE) {
            Sums scores = Sums(0.0);
            [[unroll]] for (uint f = 0; f < FRAGMENTS; f++) {
                Right keys;
                coopMatLoad(keys, staged, slot * KEY_STRIDE + f * SIDE / 8, KEY_STRIDE, BY_COLUMNS);
                if (f < HELD) scores = coopMatMulAdd(asked[f], keys, scores);
                else scores = coopMatMulAdd(query_fragment(task.first_query + first, f), keys, scores);
            }
            coopMatStore(scores, floats, first * FLOAT_STRIDE + slot / 4, FLOAT_STRIDE, BY_ROWS);
        }
        barrier();

        stage_values(head, start % POSITIONS, first_dimension);
        float fade = weigh(query, share, int(position - start));
        subgroupBarrier();
        for (uint quad = share; quad < SIDE / 4; quad += LANES) floats[query * FLOAT_STRIDE + quad] = vec4(fade);
        barrier();

        Sums fades;
        coopMatLoad(fades, floats, first * FLOAT_STRIDE, FLOAT_STRIDE, BY_ROWS);
        [[unroll]] for (uint f = 0; f < STRIP_FRAGMENTS; f++) sums[f] = sums[f] * fades;
        for (uint slot = 0; slot < STEP; slot += SIDE) {
            Left weight;
            coopMatLoad(weight, weights, first * HALF_STRIDE + slot / 8, HALF_STRIDE, BY_ROWS);
            [[unroll]] for (uint f = 0; f < STRIP_FRAGMENTS; f++) {
                Right values;
                coopMatLoad(values, staged, f * SIDE * HALF_STRIDE + slot / 8, HALF_STRIDE, BY_COLUMNS);
                sums[f] = coopMatMulAdd(weight, values, sums[f]);
            }
        }
        barrier();
    }

    // Rows past the task's count belong to other tiles, so the sums cannot be stored as whole matrices.
    OutFloats4 partial = OutFloats4(partial_of(split, task.first_query + query));
    for (uint dimension = 0; dimension < STRIP; dimension += STEP) {
        [[unroll]] for (uint f = 0; f < STRIP_FRAGMENTS; f++) {
            if (f * SIDE / STEP != dimension / STEP) continue;
            coopMatStore(sums[f], floats, first * FLOAT_STRIDE + f * SIDE % STEP / 4, FLOAT_STRIDE, BY_ROWS);
        }
        subgroupBarrier();
        for (uint quad = share; quad < STEP / 4 && query < task.count; quad += LANES) {
            partial.at[(first_dimension + dimension) / 4 + quad] = floats[query * FLOAT_STRIDE + quad];
        }
        subgroupBarrier();
    }
    [[unroll]] for (uint bit = SIDE; bit < SUBGROUP; bit *= 2) total += subgroupShuffleXor(total, bit);
    if (share == 0 && first_dimension == 0 && query < task.count) partial.at[HEAD_DIM / 4] = vec4(highest, total, 0, 0);
}
