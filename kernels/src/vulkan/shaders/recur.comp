#version 460
// A delta net's convolution, recurrence and gated norm, for value head x. The matrix stays in registers through all of
// a run's tokens: an octet has four of its values, and each member an eighth of the keys. Only the recurrence takes
// the tokens in turn. What comes before and after it takes CHUNK of them at once. There are 2 * HEAD_DIM threads.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "delta_net.glsl"

const uint CHUNK = 16, QUADS = HEAD_DIM / 4, TURNS = HEAD_DIM / 32, OCTETS = THREADS / 8;
const uint QUERY = 0, KEY = 1, VALUE = 2;

// By [token][QUERY, KEY or VALUE]. A token's result takes the place of its value.
shared vec4 parts[CHUNK * 3 * QUADS];
// By token, how strongly it is written, and how much of the matrix it keeps.
shared vec2 factors[CHUNK];

// Column j of state[turn] belongs to key 4 * (8 * turn + member) + j.
mat4 state[TURNS];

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

vec4 octet_sums(vec4 values) {
    [[unroll]] for (uint bit = 1; bit < 8; bit *= 2) values += subgroupShuffleXor(values, bit);
    return values;
}

// Only an octet's first member touches its value, so tokens need no barrier between them.
void fold(uint slot, uint octet, uint member) {
    uint value_at = (3 * slot + VALUE) * QUADS + octet;
    vec4 keys[TURNS], missing = vec4(0), result = vec4(0);
    if (member == 0) missing = parts[value_at];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        keys[turn] = parts[(3 * slot + KEY) * QUADS + 8 * turn + member];
        state[turn] *= factors[slot].y;
        missing -= state[turn] * keys[turn];
    }
    vec4 change = octet_sums(missing) * factors[slot].x;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        state[turn] += outerProduct(change, keys[turn]);
        result += state[turn] * parts[(3 * slot + QUERY) * QUADS + 8 * turn + member];
    }
    result = octet_sums(result);
    if (member == 0) parts[value_at] = result;
}

// An octet normalizes and gates one token's result.
void finish(uint slot, uint row, uint member) {
    uint results = (3 * slot + VALUE) * QUADS + member, first = gl_WorkGroupID.x * QUADS + member;
    float squares = 0;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        squares += dot(parts[results + 8 * turn], parts[results + 8 * turn]);
    }
    float unit = inversesqrt(octet_sum(squares) / float(HEAD_DIM) + epsilon);
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        vec4 gate = OutFloats4(row_channels(row)).at[channels() / 4 + first + 8 * turn];
        vec4 normed = parts[results + 8 * turn] * unit * Floats4(head_norm).at[8 * turn + member];
        emit(operand, value_heads * HEAD_DIM, row, first + 8 * turn, normed * gate * sigmoid(gate), 0);
    }
}

void main() {
    if (!has_run()) return;
    Run run = load_run();
    uint head = gl_WorkGroupID.x, thread = thread_index(), octet = thread / 8, member = thread % 8;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) state[turn] = mat4(0);
    if (run.from != Address(0)) {
        OutFloats4 matrix = matrix_of(run.from, head);
        [[unroll]] for (uint i = 0; i < 4 * TURNS; i++) state[i / 4][i % 4] = matrix.at[i * THREADS + thread];
    }

    uint tokens = run.replays + run.rows, save = 0, saves_after = save_tokens(run, 0);
    for (uint start = 0; start < tokens; start += CHUNK) {
        uint count = min(CHUNK, tokens - start);
        for (uint item = octet; item < 3 * count; item += OCTETS) prepare(run, start, item, member);
        barrier();
        for (uint slot = 0; slot < count; slot++) {
            fold(slot, octet, member);
            if (start + slot + 1 != saves_after) continue;
            OutFloats4 matrix = matrix_of(save_block(run, save), head);
            [[unroll]] for (uint i = 0; i < 4 * TURNS; i++) matrix.at[i * THREADS + thread] = state[i / 4][i % 4];
            saves_after = save_tokens(run, ++save);
        }
        barrier();
        for (uint slot = octet; slot < count; slot += OCTETS) {
            if (start + slot >= run.replays) finish(slot, run.first_row + start + slot - run.replays, member);
        }
        barrier();
    }
}
