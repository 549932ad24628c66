// Heads on their way into attention: QK-norm, RoPE, rounding, and the write to the cache.

// Whether RoPE pairs neighbours, rather than the two halves of a head.
layout(constant_id = 12) const bool ADJACENT = false;
// False in a layer without RoPE.
layout(constant_id = 13) const bool ROTATES = true;
// The values at the start of a head that pair up. Later ones stay as they are.
layout(constant_id = 14) const uint ROPE_WIDTH = 128;

layout(buffer_reference, buffer_reference_align = 2, std430) coherent buffer OutHalves { float16_t at[]; };
layout(buffer_reference, buffer_reference_align = 2, std430) coherent buffer OutShorts { uint16_t at[]; };

// The kernel's own way to keep a piece of a query.
void put_query(uint query, uint piece, uvec4 halves);

// A piece is four pairs.
const uint ROPE_PIECES = ROPE_WIDTH / 8, TURNS = (PIECES + 7) / 8;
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

// The scale of the 16 numbers that `lanes` neighbours have, of which these are this one's largest.
float scale_of(vec4 sizes, uint lanes) {
    float largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    [[unroll]] for (uint bit = 1; bit < lanes; bit *= 2) largest = max(largest, subgroupShuffleXor(largest, bit));
    return max(largest, 1e-4);
}

void store_value(Address values, uint slot, uint quad, vec4 value) {
    if (!BYTES) {
        OutHalves column = OutHalves(advance(values, (slot / 16 * HEAD_DIM * 16 + slot % 16) * 2));
        [[unroll]] for (uint i = 0; i < 4; i++) column.at[(4 * quad + i) * 16] = float16_t(value[i]);
        return;
    }
    float scale = scale_of(abs(value), 4);
    uint bytes = packSnorm4x8(value / scale), at = (slot / 16 * HEAD_DIM / 2 + 2 * quad) * 16 + slot % 16;
    OutShorts(values).at[at] = uint16_t(bytes & 0xffffu);
    OutShorts(values).at[at + 16] = uint16_t(bytes >> 16);
    if (quad % 4 == 0) OutHalves(values).at[4 * KEY_PIECES + quad / 4 * POSITIONS + slot] = float16_t(scale);
}

void store_key(Address keys, uint slot, uint piece, vec4 low, vec4 high) {
    uint index = (piece / 2 * POSITIONS + slot) * 2 + piece % 2;
    if (!BYTES) {
        FreshWords4(keys).at[index] = uvec4(pack_halves(low), pack_halves(high));
        return;
    }
    float scale = scale_of(max(abs(low), abs(high)), 2);
    FreshWords2(keys).at[index] = uvec2(packSnorm4x8(low.xzyw / scale), packSnorm4x8(high.xzyw / scale));
    if (piece % 2 == 0) OutHalves(keys).at[4 * KEY_PIECES + index / 2] = float16_t(scale);
}

// An octet takes one of a row's queries, keys and values, counted end to end. A query is put as number `query`.
void prepare(uint row, uint head, uint query) {
    uint member = thread_index() % 8, heads = kv_heads * group;
    Floats4 source = Floats4(advance(qkv, (row * (heads + 2 * kv_heads) + head) * HEAD_DIM * 4));
    Address block = row_record(row).zw;
    uint slot = row_record(row).y % POSITIONS;

    if (head >= heads + kv_heads) {
        Address values = advance(cache_head(block, head - heads - kv_heads), KEY_BYTES);
        [[unroll]] for (uint turn = 0; turn < HEAD_DIM / 32; turn++) {
            store_value(values, slot, 8 * turn + member, finite(source.at[8 * turn + member]));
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
        vec4 low = finite(turned[turn][0] * scale), high = finite(turned[turn][1] * scale);
        if (is_query) put_query(query, piece, uvec4(pack_halves(low), pack_halves(high)));
        else store_key(cache_head(block, head - heads), slot, piece, low, high);
    }
}
