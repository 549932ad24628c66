#version 460
// Attention with a running softmax, a cache block at a time. Each team of 64 threads has EACH queries. A member
// scores one position, and then sums the values of dimensions member, member + 64, and so on.

#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_16bit_storage : require
#include "common.glsl"
#include "arrival.glsl"
#include "operand.glsl"
#include "attention.glsl"
#include "heads.glsl"
#include "splits.glsl"

layout(constant_id = 5) const uint EACH = 1;
// Whether it does the work of rotate.comp. It can where one workgroup has all queries of a sequence and KV head.
layout(constant_id = 6) const bool PREPARES = false;
// Whether the last split to finish does the work of merge.comp.
layout(constant_id = 8) const bool MERGES = false;

const uint QUERIES = THREADS / POSITIONS * EACH, DIMENSIONS = (HEAD_DIM + 63) / 64;

shared vec4 shared_queries[QUERIES * HEAD_DIM / 4];
shared vec4 weights[QUERIES * POSITIONS / 4];
// For each query, a number from each octet of its team.
shared vec4 octets[QUERIES * 2];

float scores[EACH], sums[EACH * DIMENSIONS];

void put_query(uint query, uint piece, uvec4 halves) {
    shared_queries[2 * (query * PIECES + piece)] = widened(halves)[0];
    shared_queries[2 * (query * PIECES + piece) + 1] = widened(halves)[1];
}

// The row and the head of a task's query.
uvec2 source_of(Task task, uint query) {
    uint within = task.first_query + query - task.kv_head * bucket_rows * group;
    return uvec2(within / group, task.kv_head * group + within % group);
}

// Shares the task's queries, and stores those new keys and values that this split reads.
void prepare_task(Task task, uint split) {
    for (uint item = thread_index() / 8; item < task.count + 2 * (task.count / group); item += THREADS / 8) {
        uvec2 source = source_of(task, item);
        if (item >= task.count) {
            uint row = (item - task.count) / 2, part = (item - task.count) % 2;
            if ((task.ordinal / group + row) / POSITIONS % splits != split) continue;
            source = uvec2(source_of(task, 0).x + row, kv_heads * (group + part) + task.kv_head);
        }
        prepare(source.x, source.y, item);
    }
    memoryBarrierBuffer();
}

void score(Address head, uint member, uint mine, bool fresh) {
    for (uint piece = 0; piece < PIECES; piece++) {
        mat2x4 key = key_piece(head, (piece / 2 * POSITIONS + member) * 2 + piece % 2, fresh);
        [[unroll]] for (uint q = 0; q < EACH; q++) {
            uint at = 2 * ((mine + q) * PIECES + piece);
            scores[q] += dot(key[0], shared_queries[at]) + dot(key[1], shared_queries[at + 1]);
        }
    }
}

void add_values(Address head, uint member, uint mine, bool fresh) {
    for (uint eight = 0; eight < POSITIONS / 8; eight++) {
        [[unroll]] for (uint d = 0; d < DIMENSIONS; d++) {
            mat2x4 values = value_piece(head, eight, min(member + 64 * d, HEAD_DIM - 1), fresh);
            [[unroll]] for (uint q = 0; q < EACH; q++) {
                uint at = (mine + q) * (POSITIONS / 4) + 2 * eight;
                sums[q * DIMENSIONS + d] += dot(values[0], weights[at]) + dot(values[1], weights[at + 1]);
            }
        }
    }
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
    if (PREPARES) prepare_task(task, split);
    for (uint piece = thread; !PREPARES && piece < QUERIES * PIECES; piece += THREADS) {
        put_query(0, piece, Words4(queries).at[task.first_query * PIECES + min(piece, task.count * PIECES - 1)]);
    }
    barrier();

    float highest[EACH], total[EACH];
    [[unroll]] for (uint q = 0; q < EACH; q++) highest[q] = MASKED, total[q] = 0;
    [[unroll]] for (uint i = 0; i < EACH * DIMENSIONS; i++) sums[i] = 0;

    for (uint block = split; block < task.blocks; block += splits) {
        Address head = cache_head(next_block, task.kv_head);
        next_block = block_at(task.table, min(block + splits, task.blocks - 1));
        bool is_fresh = PREPARES && block >= task.ordinal / group / POSITIONS;
        [[unroll]] for (uint q = 0; q < EACH; q++) scores[q] = 0;
        if (is_fresh) score(head, member, mine, true);
        else score(head, member, mine, false);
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

        if (is_fresh) add_values(head, member, mine, true);
        else add_values(head, member, mine, false);
    }

    [[unroll]] for (uint q = 0; q < EACH; q++) publish(mine + q, member, octet_sum(total[q]));
    barrier();
    [[unroll]] for (uint q = 0; q < EACH; q++) {
        if (mine + q >= task.count) continue;
        Address partial = partial_of(split, task.first_query + mine + q);
        [[unroll]] for (uint d = 0; d < DIMENSIONS; d++) {
            if (member + 64 * d < HEAD_DIM) FreshFloats(partial).at[member + 64 * d] = sums[q * DIMENSIONS + d];
        }
        float weight = dot(octets[2 * (mine + q)] + octets[2 * (mine + q) + 1], vec4(1));
        if (member == 0) FreshFloats4(partial).at[HEAD_DIM / 4] = vec4(highest[q], weight, 0, 0);
    }

    uint counter = (first_tile + gl_WorkGroupID.x) * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    if (!MERGES) return;
    if (!is_last(arrivals, counter, min(splits, task.blocks))) return;
    for (uint quad = thread; quad < task.count * HEAD_DIM / 4; quad += THREADS) {
        uvec2 source = source_of(task, quad / (HEAD_DIM / 4));
        merge(source.x, source.y * HEAD_DIM / 4 + quad % (HEAD_DIM / 4));
    }
}
