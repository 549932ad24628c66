#version 460
// A delta net's convolution, recurrence and gated norm, for value head x. The matrix stays in registers through all of
// a run's tokens: an octet has OWN of its values, and each member an eighth of the keys. Only the recurrence takes
// the tokens in turn. What comes before and after it takes CHUNK of them at once. There are 2 * HEAD_DIM threads.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "delta_net.glsl"
#include "gating.glsl"

// The workgroups along z that share a head: 1, or 4, which leave the gated norm to gate_heads.comp.
layout(constant_id = 5) const uint SLICES = 1;

const uint CHUNK = 16, OCTETS = THREADS / 8, OWN = 4 / SLICES;
const uint QUERY = 0, KEY = 1, VALUE = 2;

// By [token][QUERY, KEY or VALUE]. A token's result takes the place of its value.
shared vec4 parts[CHUNK * 3 * QUADS];
// By token, how strongly it is written, and how much of the matrix it keeps.
shared vec2 factors[CHUNK];
// With slices, by [token][octet].
shared float slice_results[SLICES > 1 ? CHUNK * OCTETS : 1];

// Component j of state[value][turn] belongs to key 4 * (8 * turn + member) + j.
vec4 state[OWN][TURNS];

// Vulkan's log has only an absolute bound on its error near 1, which a series avoids.
float softplus(float x) {
    float small = exp(-abs(x));
    return max(x, 0) + (small < 0.02 ? small * (1 - small * (0.5 - small / 3)) : log(1 + small));
}

// An octet convolves one part of one token.
void prepare(Run run, uint start, uint item, uint member) {
    uint head = gl_WorkGroupID.x, token = start + item / 3, part = item % 3;
    uint first = (part * key_heads + (part == VALUE ? head : head % key_heads)) * QUADS + member;
    vec4 mixed[TURNS];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) mixed[turn] = vec4(0);
    [[unroll]] for (int tap = 0; tap <= HISTORY; tap++) {
        Address source = token_channels(run, int(token) + tap - HISTORY);
        [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
            uint quad = first + 8 * turn;
            mixed[turn] += channel_quad(source, quad) * OutFloats4(convolution).at[tap * (channels() / 4) + quad];
        }
    }
    float squares = 0;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        mixed[turn] *= sigmoid(mixed[turn]);
        squares += dot(mixed[turn], mixed[turn]);
    }
    squares = octet_sum(squares) + epsilon;
    float scale = part == VALUE ? 1 : inversesqrt(part == QUERY ? squares * float(HEAD_DIM) : squares);
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) parts[item * QUADS + 8 * turn + member] = mixed[turn] * scale;
    if (part == VALUE && member == 0) {
        vec2 raw = token_rates(run, token, head);
        float forgets = softplus(raw.y + OutFloats(alpha_bias).at[head]);
        factors[item / 3] = vec2(sigmoid(raw.xxxx).x, exp(OutFloats(decay).at[head] * forgets));
    }
}

// `own` is the first of the head's values that the octet has. Only its first member touches them, so tokens need no
// barrier between them.
void fold(uint slot, uint own, uint member) {
    uint values_at = (3 * slot + VALUE) * QUADS + own / 4;
    vec4 keys[TURNS], queries[TURNS];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        keys[turn] = parts[(3 * slot + KEY) * QUADS + 8 * turn + member];
        queries[turn] = parts[(3 * slot + QUERY) * QUADS + 8 * turn + member];
    }
    vec2 factor = factors[slot];
    vec4 values = member == 0 ? parts[values_at] : vec4(0), outputs = vec4(0);
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        float missing = values[SLICES == 1 ? i : own % 4], result = 0;
        [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
            state[i][turn] *= factor.y;
            missing -= dot(state[i][turn], keys[turn]);
        }
        float change = octet_sum(missing) * factor.x;
        [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
            state[i][turn] += change * keys[turn];
            result += dot(state[i][turn], queries[turn]);
        }
        outputs[i] = octet_sum(result);
    }
    if (member == 0 && SLICES == 1) parts[values_at] = outputs;
    if (member == 0 && SLICES > 1) slice_results[slot * OCTETS + own % OCTETS] = outputs.x;
}

// An octet gates one token's results, or passes on this workgroup's slice of them.
void finish(uint slot, uint row, uint member) {
    uint head = gl_WorkGroupID.x;
    if (SLICES > 1) {
        uint first = (row * value_heads + head) * HEAD_DIM + gl_WorkGroupID.z * OCTETS;
        for (uint i = member; i < OCTETS; i += 8) OutFloats(results).at[first + i] = slice_results[slot * OCTETS + i];
        return;
    }
    vec4 values[TURNS];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        values[turn] = parts[(3 * slot + VALUE) * QUADS + 8 * turn + member];
    }
    gate_head(values, row, head, member);
}

// Loads this thread's part of the matrix from a snapshot, or saves it there.
void exchange(Address snapshot, uint own, uint member, bool saves) {
    Address matrix = matrix_of(snapshot, gl_WorkGroupID.x);
    [[unroll]] for (uint key = 0; key < 4 * TURNS; key++) {
        uint quad = key * THREADS + own / 4 * 8 + member;
        vec4 held = vec4(0);
        if (saves) {
            [[unroll]] for (uint i = 0; i < OWN; i++) held[i] = state[i][key / 4][key % 4];
            if (SLICES == 1) OutFloats4(matrix).at[quad] = held;
            else OutFloats(matrix).at[4 * quad + own % 4] = held.x;
        } else {
            if (SLICES == 1) held = OutFloats4(matrix).at[quad];
            else held.x = OutFloats(matrix).at[4 * quad + own % 4];
            [[unroll]] for (uint i = 0; i < OWN; i++) state[i][key / 4][key % 4] = held[i];
        }
    }
}

void main() {
    if (!has_run()) return;
    Run run = load_run();
    uint octet = thread_index() / 8, member = thread_index() % 8, own = (gl_WorkGroupID.z * OCTETS + octet) * OWN;
    [[unroll]] for (uint i = 0; i < OWN * TURNS; i++) state[i / TURNS][i % TURNS] = vec4(0);
    if (run.from != Address(0)) exchange(run.from, own, member, false);

    uint tokens = run.replays + run.rows, save = 0, saves_after = save_tokens(run, 0);
    for (uint start = 0; start < tokens; start += CHUNK) {
        uint count = min(CHUNK, tokens - start);
        for (uint item = octet; item < 3 * count; item += OCTETS) prepare(run, start, item, member);
        barrier();
        for (uint slot = 0; slot < count; slot++) {
            fold(slot, own, member);
            if (start + slot + 1 != saves_after) continue;
            exchange(save_block(run, save), own, member, true);
            saves_after = save_tokens(run, ++save);
        }
        barrier();
        for (uint slot = octet; slot < count; slot += OCTETS) {
            if (start + slot >= run.replays) finish(slot, run.first_row + start + slot - run.replays, member);
        }
        barrier();
    }
}
