// Heads on their way into attention: QK-norm, RoPE, rounding to f16, and the write to the cache.
#pragma once

constexpr int BLOCK_POSITIONS = 64;
// The most values of a head that a block of attention sums. Its kernels take heads of one or two such STRIPS.
constexpr int STRIP = 128;
// Eight lanes prepare a head, four values at a time.
constexpr int HEAD_LANES = 8;

using Half = unsigned short;

struct Heads {
    const StepHeader* step;
    const RowRecord* rows;
    // For each row and pair, [cos, sin]. Null in a layer without RoPE.
    const float* rotations;
    const float* qkv;
    // Both null without QK-norm.
    const float *query_norm, *key_norm;
    // The halves in a block before this layer's part, which is by [KV head][key or value][position][value of the head].
    // In a cache of bytes, each 16 positions are followed by their scales: a float for each 32 values.
    size_t layer_offset;
    int heads, kv_heads, width;
    // The values at the start of a head that pair up. Later ones stay as they are.
    int rope_width;
    int adjacent_pairs;
    float norm_eps;
    // What queries are multiplied by, so that scores come out as powers of two.
    float query_gain;
    int in_bytes;

    // The halves that so many positions of a head's keys take. They are a multiple of 16.
    DEVICE int span(int positions) const { return positions * width / 16 * (in_bytes ? 9 : 16); }

    // The 16 positions of a head's keys among which `position` is. Their values are a span of a block further on.
    DEVICE Half* keys(void* block, int kv_head, int position) const {
        const int before = kv_head * 2 * BLOCK_POSITIONS + position % BLOCK_POSITIONS / 16 * 16;
        return static_cast<Half*>(in_global_memory(block)) + layer_offset + span(before);
    }

    // Prepares head `head` of a row's queries, keys and values, counted end to end, unless `to` is null. A query
    // goes to `to`, and the others to their position among the 16 there. The whole warp calls it.
    // Queries and keys come out pair by pair, an order that their dot product does not notice.
    template <int STRIPS> DEVICE void prepare(int row, int head, Half* to) const {
        constexpr int PIECES = STRIPS * STRIP / HEAD_LANES / 4;
        const bool query = head < heads, value = head >= heads + kv_heads, rotates = rotations && !value;
        const float* from = qkv + (row * (heads + 2 * kv_heads) + head) * width;
        const float* norm = query ? query_norm : value ? nullptr : key_norm;
        const int first = to && !query ? rows[row].position % 16 * width : 0;
        const int paired = STRIPS > 1 ? rope_width : width;
        const auto pairs = [&](const float* vector, int at) {
            const bool adjacent = adjacent_pairs || value || (STRIPS > 1 && at >= paired);
            const float2 a = *reinterpret_cast<const float2*>(vector + (adjacent ? at : at / 2));
            const float2 b = *reinterpret_cast<const float2*>(vector + (adjacent ? at + 2 : (at + paired) / 2));
            return adjacent ? float4{a.x, a.y, b.x, b.y} : float4{a.x, b.x, a.y, b.y};
        };

        float4 pieces[PIECES], weights[PIECES], turns[PIECES];
        float squares = 0;
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const int at = 4 * (i * HEAD_LANES + lane_index() % HEAD_LANES);
            pieces[i] = {}, weights[i] = {1, 1, 1, 1}, turns[i] = {1, 0, 1, 0};
            if (to && at < width) pieces[i] = pairs(from, at);
            if (to && at < width && norm) weights[i] = pairs(norm, at);
            if (to && at < paired && rotates) turns[i] = *reinterpret_cast<const float4*>(rotations + row * paired + at);
        }
#pragma unroll
        for (int i = 0; i < PIECES; i++) squares += total(pieces[i] * pieces[i]);
        squares = sum_of_lanes<HEAD_LANES>(squares);
        const float gain = (norm ? rsqrtf(__fdividef(squares, width) + norm_eps) : 1) * (query ? query_gain : 1);
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const int at = 4 * (i * HEAD_LANES + lane_index() % HEAD_LANES);
            const float4 v = pieces[i] * weights[i] * gain, turn = turns[i];
            const float4 turned = {v.x * turn.x - v.y * turn.y, v.x * turn.y + v.y * turn.x,
                                   v.z * turn.z - v.w * turn.w, v.z * turn.w + v.w * turn.z};
            const float scale = in_bytes ? scale_of(turned) : 0;
            if (!to || at >= width) continue;
            if (in_bytes && !query) store_bytes(to, first + at, turned, scale);
            else *reinterpret_cast<uint2*>(to + first + at) = {pack_halves(turned.x, turned.y),
                                                               pack_halves(turned.z, turned.w)};
        }
    }

    // For the values of eight lanes. It has the 11 bits that `scaled_byte` needs, and keeps a NaN.
    static DEVICE float scale_of(float4 v) {
        const float largest = fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
        return round_for_mma(fmaxf(max_of_lanes<HEAD_LANES>(largest) * (1.0f / 127), 1e-30f)) +
               0 * sum_of_lanes<HEAD_LANES>(total(v));
    }

    // Each byte is 128 more than its value.
    DEVICE void store_bytes(Half* to, int at, float4 v, float scale) const {
        const auto byte = [=](float value) { return int(rintf(__fdividef(value, scale))) + 128; };
        const unsigned low = __byte_perm(byte(v.x), byte(v.y), 0x40), high = __byte_perm(byte(v.z), byte(v.w), 0x40);
        reinterpret_cast<unsigned*>(to)[at / 4] = __byte_perm(low, high, 0x5410);
        if (at % 32 == 0) reinterpret_cast<float*>(to)[4 * width + at / 32] = scale;
    }

    // Eight values from `at` on among 16 positions, as halves.
    template <bool BYTES> DEVICE uint4 load(const Half* from, int at) const {
        if (!BYTES) return *reinterpret_cast<const uint4*>(from + at);
        const uint2 bytes = reinterpret_cast<const uint2*>(from)[unsigned(at) / 8];
        const float scale = reinterpret_cast<const float*>(from)[4 * width + unsigned(at) / 32];
        const auto pair = [=](unsigned word, int i) {
            return pack_halves(scaled_byte(word, i, 128, scale), scaled_byte(word, i + 1, 128, scale));
        };
        return {pair(bytes.x, 0), pair(bytes.x, 2), pair(bytes.y, 0), pair(bytes.y, 2)};
    }

    // The 16 positions among which the key or the value of a row belongs.
    DEVICE Half* slot(int row, int kv_head, bool value) const {
        return keys(rows[row].block, kv_head, rows[row].position) + (value ? span(BLOCK_POSITIONS) : 0);
    }
};

// Stores the keys and values of a step too wide for attention to do it.
template <int STRIPS> DEVICE void store_heads(const Heads& args) {
    release_next_kernel();
    const int item = (blockIdx.x * blockDim.x + threadIdx.x) / HEAD_LANES;
    const int row = item / (2 * args.kv_heads), head = item % (2 * args.kv_heads);
    Half* to = row < args.step->rows ? args.slot(row, head % args.kv_heads, head >= args.kv_heads) : nullptr;
    await_inputs();
    args.prepare<STRIPS>(row, args.heads + head, to);
}

KERNEL(store_cache, Heads, 128, 1) { store_heads<1>(args); }
KERNEL(store_cache_wide, Heads, 128, 1) { store_heads<2>(args); }
