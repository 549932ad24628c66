#version 460
// Attention on cooperative matrices, with a running softmax. Each subgroup has SIDE queries. Which lane holds which
// element of a matrix is unspecified, so whatever is done row by row goes through shared memory. Subgroups without
// real queries run all the same, because lavapipe needs all of a workgroup to pass the same number of barriers.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "cooperative.glsl"
#include "attention.glsl"

const uint SUBGROUPS = THREADS / SUBGROUP, FRAGMENTS = HEAD_DIM / SIDE;
// The lanes that share a query, and how many times 8 positions each takes.
const uint LANES = SUBGROUP / SIDE, EIGHTS = POSITIONS / 8 / LANES;
// Shared rows are counted in 16 bytes. An odd stride keeps neighbours in different banks.
const uint FLOAT_STRIDE = POSITIONS / 4 + 1, HALF_STRIDE = POSITIONS / 8 + 1;

shared vec4 floats[SUBGROUPS * SIDE * FLOAT_STRIDE];
shared uvec4 weights[SUBGROUPS * SIDE * HALF_STRIDE];

// The SIDE by SIDE matrix of keys or values that starts at `inner` of the summed index and `outer` of the other.
Right from_cache(Address matrices, uint outers, uint inner, uint outer) {
    Right matrix;
    coopMatLoad(matrix, MatrixHalves(matrices).at, (inner / 16 * outers + outer) * 16 + inner % 16, 16, BY_COLUMNS);
    return matrix;
}

void main() {
    Task task = task_of(SUBGROUPS * SIDE);
    uint split = gl_WorkGroupID.z;
    if (split >= task.blocks) return;
    uint first = gl_SubgroupID * SIDE, query = first + gl_SubgroupInvocationID % SIDE;
    uint share = gl_SubgroupInvocationID / SIDE;
    uint floats_at = first * FLOAT_STRIDE, my_floats = query * FLOAT_STRIDE;
    uint weights_at = first * HALF_STRIDE, my_weights = query * HALF_STRIDE;
    int position = int((task.ordinal + query) / group);

    Left asked[FRAGMENTS];
    Sums sums[FRAGMENTS];
    [[unroll]] for (uint f = 0; f < FRAGMENTS; f++) {
        uint at = (task.first_query + first) * HEAD_DIM + f * SIDE;
        coopMatLoad(asked[f], MatrixHalves(queries).at, at, HEAD_DIM, BY_ROWS);
        sums[f] = Sums(0.0);
    }
    float highest = MASKED, total = 0;

    for (uint block = split; block < task.blocks; block += splits) {
        Address keys = cache_head(Words(step_words).at[task.table + block], task.kv_head);
        for (uint slot = 0; slot < POSITIONS; slot += SIDE) {
            Sums scores = Sums(0.0);
            [[unroll]] for (uint f = 0; f < FRAGMENTS; f++) {
                scores = coopMatMulAdd(asked[f], from_cache(keys, POSITIONS, f * SIDE, slot), scores);
            }
            coopMatStore(scores, floats, floats_at + slot / 4, FLOAT_STRIDE, BY_ROWS);
        }
        subgroupBarrier();

        vec4 scores[2 * EIGHTS], tops = vec4(highest);
        [[unroll]] for (uint i = 0; i < 2 * EIGHTS; i++) {
            uint quad = 2 * EIGHTS * share + i;
            bvec4 later = greaterThan(ivec4(0, 1, 2, 3), ivec4(position - int(block * POSITIONS + 4 * quad)));
            scores[i] = mix(floats[my_floats + quad], vec4(MASKED), later);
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
            weights[my_weights + EIGHTS * share + i] =
                uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
        }
        subgroupBarrier();
        for (uint quad = share; quad < SIDE / 4; quad += LANES) floats[my_floats + quad] = vec4(fade);
        subgroupBarrier();

        Sums fades;
        coopMatLoad(fades, floats, floats_at, FLOAT_STRIDE, BY_ROWS);
        [[unroll]] for (uint f = 0; f < FRAGMENTS; f++) sums[f] = sums[f] * fades;
        Address values = advance(keys, KEY_PIECES * 16);
        for (uint slot = 0; slot < POSITIONS; slot += SIDE) {
            Left weight;
            coopMatLoad(weight, weights, weights_at + slot / 8, HALF_STRIDE, BY_ROWS);
            [[unroll]] for (uint f = 0; f < FRAGMENTS; f++) {
                sums[f] = coopMatMulAdd(weight, from_cache(values, HEAD_DIM, slot, f * SIDE), sums[f]);
            }
        }
        subgroupBarrier();
    }

    // Rows past the task's count belong to other tiles, so the sums cannot be stored as whole matrices.
    OutFloats4 partial = OutFloats4(partial_of(split, task.first_query + query));
    [[unroll]] for (uint f = 0; f < FRAGMENTS; f++) {
        coopMatStore(sums[f], floats, floats_at, FLOAT_STRIDE, BY_ROWS);
        subgroupBarrier();
        for (uint quad = share; quad < SIDE / 4 && query < task.count; quad += LANES) {
            partial.at[f * SIDE / 4 + quad] = floats[my_floats + quad];
        }
        subgroupBarrier();
    }
    [[unroll]] for (uint bit = SIDE; bit < SUBGROUP; bit *= 2) total += subgroupShuffleXor(total, bit);
    if (share == 0 && query < task.count) partial.at[HEAD_DIM / 4] = vec4(highest, total, 0, 0);
}
