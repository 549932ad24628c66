#version 460
// Attention with a running softmax, a cache block at a time. Each team of 64 threads has EACH queries. A member
// scores one position, and then sums the values of dimensions member, member + 64, and so on.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "attention.glsl"

layout(constant_id = 5) const uint EACH = 1;

const uint QUERIES = THREADS / POSITIONS * EACH, PIECES = HEAD_DIM / 8, DIMENSIONS = (HEAD_DIM + 63) / 64;

shared vec4 shared_queries[QUERIES * HEAD_DIM / 4];
shared vec4 weights[QUERIES * POSITIONS / 4];
// For each query, a number from each octet of its team.
shared vec4 octets[QUERIES * 2];

vec4 in_order(uvec2 halves) {
    return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
}

void publish(uint query, uint member, float value) {
    if (member % 8 == 0) octets[2 * query + member / 32][member / 8 % 4] = value;
}

void main() {
    Task task = task_of(QUERIES);
    uint split = gl_WorkGroupID.z, thread = thread_index();
    uint member = thread % POSITIONS, mine = thread / POSITIONS * EACH;
    if (split >= task.blocks) return;
    Address next_block = block_at(task.table, split);
    for (uint piece = thread; piece < QUERIES * PIECES; piece += THREADS) {
        uvec4 halves = Words4(queries).at[task.first_query * PIECES + min(piece, task.count * PIECES - 1)];
        shared_queries[2 * piece] = in_order(halves.xy);
        shared_queries[2 * piece + 1] = in_order(halves.zw);
    }
    barrier();

    float highest[EACH], total[EACH], sums[EACH * DIMENSIONS];
    [[unroll]] for (uint q = 0; q < EACH; q++) highest[q] = MASKED, total[q] = 0;
    [[unroll]] for (uint i = 0; i < EACH * DIMENSIONS; i++) sums[i] = 0;

    for (uint block = split; block < task.blocks; block += splits) {
        Address head = cache_head(next_block, task.kv_head);
        next_block = block_at(task.table, min(block + splits, task.blocks - 1));
        float scores[EACH];
        [[unroll]] for (uint q = 0; q < EACH; q++) scores[q] = 0;
        Words4 keys = Words4(advance(head, member * 32));
        for (uint piece = 0; piece < PIECES; piece++) {
            uvec4 halves = keys.at[piece / 2 * POSITIONS * 2 + piece % 2];
            vec4 low = in_order(halves.xy), high = in_order(halves.zw);
            [[unroll]] for (uint q = 0; q < EACH; q++) {
                uint at = 2 * ((mine + q) * PIECES + piece);
                scores[q] += dot(low, shared_queries[at]) + dot(high, shared_queries[at + 1]);
            }
        }
        [[unroll]] for (uint q = 0; q < EACH; q++) {
            if ((block * POSITIONS + member) * group > task.ordinal + mine + q) scores[q] = MASKED;
            publish(mine + q, member, octet_max(scores[q]));
        }
        barrier();

        [[unroll]] for (uint q = 0; q < EACH; q++) {
            vec4 tops = max(octets[2 * (mine + q)], octets[2 * (mine + q) + 1]);
            float top = max(highest[q], max(max(tops.x, tops.y), max(tops.z, tops.w)));
            float fade = exp2(highest[q] - top), weight = exp2(scores[q] - top);
            highest[q] = top;
            total[q] = total[q] * fade + weight;
            [[unroll]] for (uint d = 0; d < DIMENSIONS; d++) sums[q * DIMENSIONS + d] *= fade;
            weights[(mine + q) * (POSITIONS / 4) + member / 4][member % 4] = weight;
        }
        barrier();

        for (uint piece = 0; piece < POSITIONS / 8; piece++) {
            [[unroll]] for (uint d = 0; d < DIMENSIONS; d++) {
                Words4 values = Words4(advance(head, KEY_PIECES * 16 + min(member + 64 * d, HEAD_DIM - 1) * 32));
                uvec4 halves = values.at[piece / 2 * HEAD_DIM * 2 + piece % 2];
                vec4 low = in_order(halves.xy), high = in_order(halves.zw);
                [[unroll]] for (uint q = 0; q < EACH; q++) {
                    uint at = (mine + q) * (POSITIONS / 4) + 2 * piece;
                    sums[q * DIMENSIONS + d] += dot(low, weights[at]) + dot(high, weights[at + 1]);
                }
            }
        }
    }

    [[unroll]] for (uint q = 0; q < EACH; q++) publish(mine + q, member, octet_sum(total[q]));
    barrier();
    [[unroll]] for (uint q = 0; q < EACH; q++) {
        if (mine + q >= task.count) continue;
        Address partial = partial_of(split, task.first_query + mine + q);
        [[unroll]] for (uint d = 0; d < DIMENSIONS; d++) {
            if (member + 64 * d < HEAD_DIM) OutFloats(partial).at[member + 64 * d] = sums[q * DIMENSIONS + d];
        }
        float weight = dot(octets[2 * (mine + q)] + octets[2 * (mine + q) + 1], vec4(1));
        if (member == 0) OutFloats4(partial).at[HEAD_DIM / 4] = vec4(highest[q], weight, 0, 0);
    }
}
