#version 460
// Normalizes and rotates queries and keys, and stores keys and values in the cache. An octet takes one head of row y.

#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_16bit_storage : require
#include "common.glsl"
#include "attention.glsl"

// Whether RoPE pairs neighbours, rather than the two halves of a head.
layout(constant_id = 5) const bool ADJACENT = false;
// False in a layer without RoPE.
layout(constant_id = 6) const bool ROTATES = true;
// The values at the start of a head that pair up. Later ones stay as they are.
layout(constant_id = 8) const uint ROPE_WIDTH = 128;

layout(buffer_reference, buffer_reference_align = 2, std430) buffer OutHalves { float16_t at[]; };

// A piece is four pairs.
const uint PIECES = HEAD_DIM / 8, ROPE_PIECES = ROPE_WIDTH / 8, TURNS = (PIECES + 7) / 8;
const bool PARTLY = ROPE_WIDTH < HEAD_DIM;

// The first and the second members of a piece's pairs.
mat2x4 pairs(Floats4 head, uint piece) {
    if (!ADJACENT) {
        bool is_paired = !PARTLY || piece < ROPE_PIECES;
        return mat2x4(head.at[is_paired ? piece : 2 * piece], head.at[is_paired ? ROPE_PIECES + piece : 2 * piece + 1]);
    }
    vec4 low = head.at[2 * piece], high = head.at[2 * piece + 1];
    return mat2x4(low.xz, high.xz, low.yw, high.yw);
}

vec4 finite(vec4 values) {
    bvec4 is_nan = greaterThan(floatBitsToUint(values) & 0x7fffffffu, uvec4(0x7f800000u));
    return clamp(mix(values, vec4(0), is_nan), -HALF_MAX, HALF_MAX);
}

void main() {
    uint row = gl_WorkGroupID.y, member = thread_index() % 8, head = (gl_WorkGroupID.x * THREADS + thread_index()) / 8;
    uint heads = kv_heads * group;
    uvec4 record = Words4(rows).at[row];
    Address block = record.zw;
    // Padding has no block.
    if (head >= heads + 2 * kv_heads || block == Address(0)) return;
    Floats4 source = Floats4(advance(qkv, (row * (heads + 2 * kv_heads) + head) * HEAD_DIM * 4));
    uint slot = record.y % POSITIONS;

    if (head >= heads + kv_heads) {
        Address values = advance(cache_head(block, head - heads - kv_heads), KEY_PIECES * 16);
        OutHalves column = OutHalves(advance(values, (slot / 16 * HEAD_DIM * 16 + slot % 16) * 2));
        [[unroll]] for (uint turn = 0; turn < HEAD_DIM / 32; turn++) {
            uint quad = 8 * turn + member;
            vec4 value = finite(source.at[quad]);
            [[unroll]] for (uint i = 0; i < 4; i++) column.at[(4 * quad + i) * 16] = float16_t(value[i]);
        }
        return;
    }

    bool is_query = head < heads;
    Address norm = is_query ? query_norm : key_norm;
    Floats4 angles = Floats4(advance(rotations, row * ROPE_WIDTH * 4));
    mat2x4 turned[TURNS];
    float squares = 0;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint piece = min(8 * turn + member, PIECES - 1);
        mat2x4 value = pairs(source, piece);
        if (8 * turn + member < PIECES) squares += dot(value[0], value[0]) + dot(value[1], value[1]);
        if (normed != 0) value = matrixCompMult(value, pairs(Floats4(norm), piece));
        turned[turn] = value;
        if (!ROTATES || PARTLY && piece >= ROPE_PIECES) continue;
        uint angle = 2 * min(piece, ROPE_PIECES - 1);
        vec4 low = angles.at[angle], high = angles.at[angle + 1];
        vec4 cosines = vec4(low.xz, high.xz), sines = vec4(low.yw, high.yw);
        turned[turn] = mat2x4(value[0] * cosines - value[1] * sines, value[0] * sines + value[1] * cosines);
    }
    squares = octet_sum(squares);
    float scale = normed != 0 ? inversesqrt(squares / float(HEAD_DIM) + epsilon) : 1;
    if (is_query) scale *= log2(exp(1.0)) * inversesqrt(float(HEAD_DIM));
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint piece = 8 * turn + member;
        if (piece >= PIECES) continue;
        mat2x4 scaled = turned[turn] * scale;
        uvec4 halves = uvec4(pack_halves(finite(scaled[0])), pack_halves(finite(scaled[1])));
        if (is_query) OutWords4(queries).at[query_index(row, head) * PIECES + piece] = halves;
        else OutWords4(cache_head(block, head - heads)).at[(piece / 2 * POSITIONS + slot) * 2 + piece % 2] = halves;
    }
}
