// Weights as `layout.rs` stores them. A warp holds a chunk, which is 16 rows by some columns, in registers. A group of
// 32 rows is two tiles, whose chunks alternate.
//
// A chunk keeps GGML's bits. Each run of 32 bytes in a row becomes one 16-byte load for every lane (g, t): words t and
// 4 + t of rows g and g + 8, which is the order of a matrix instruction's operand. Scales follow the runs.
#pragma once

constexpr int TILE_ROWS = 16;
constexpr int GROUP = 32;
constexpr int GROUP_TILES = GROUP / TILE_ROWS;

enum Kind : int { KIND_Q4K, KIND_Q5K, KIND_Q6K, KIND_Q8_0, KIND_F16, KIND_Q4_0, KIND_IQ4_NL, KIND_IQ4_XS, KIND_MXFP4 };

struct Matrix {
    const char* chunks;
    Kind kind;
    int chunks_across;

    template <class Chunk> DEVICE const char* chunk(int group, int tile, int index) const {
        return chunks + (size_t(group * chunks_across + index) * GROUP_TILES + tile) * Chunk::BYTES;
    }
};

// An integer sum that starts from these bits is the float OFFSET + sum, which saves converting it.
constexpr int OFFSET_BITS = 0x4b400000;
constexpr float OFFSET = 12582912;

DEVICE int4 offset_bits() { return {OFFSET_BITS, OFFSET_BITS, OFFSET_BITS, OFFSET_BITS}; }

DEVICE float4 as_floats(int4 v) {
    return {__int_as_float(v.x), __int_as_float(v.y), __int_as_float(v.z), __int_as_float(v.w)};
}

// A value for row g and one for row g + 8, lined up with a matrix instruction's result.
DEVICE float4 by_row(float top, float bottom) { return {top, top, bottom, bottom}; }

DEVICE uint4 operator&(uint4 v, unsigned bits) { return {v.x & bits, v.y & bits, v.z & bits, v.w & bits}; }
DEVICE uint4 operator^(uint4 v, unsigned bits) { return {v.x ^ bits, v.y ^ bits, v.z ^ bits, v.w ^ bits}; }
DEVICE uint4 operator|(uint4 a, uint4 b) { return {a.x | b.x, a.y | b.y, a.z | b.z, a.w | b.w}; }

// Shifts so that bit `from` becomes bit `to`.
DEVICE uint4 move_bits(uint4 v, int from, int to) {
    const int left = max(to - from, 0), right = max(from - to, 0);
    return {v.x << left >> right, v.y << left >> right, v.z << left >> right, v.w << left >> right};
}

// Exactly `factor * (byte - zero)` for a factor of 11 bits, by way of the float 32768 + byte.
DEVICE float scaled_byte(unsigned word, int byte, float zero, float factor) {
    return fmaf(__uint_as_float(__byte_perm(word, 0x47000000, 0x7404 | byte << 4)), factor, -(32768 + zero) * factor);
}

// Slices of 16 rows by 32 columns. Each one's `dot` multiplies it by 8 rows of 32 signed bytes.

struct OneScaleSlice {
    uint4 quants;
    float4 scale;

    DEVICE float4 dot(uint2 bytes) const {
        return multiply_add(as_floats(mma_bytes_32(quants, bytes, offset_bits())), scale, scale * -OFFSET);
    }
};

struct TwoScaleSlice {
    uint4 quants;
    float4 left_scale, right_scale;

    DEVICE float4 dot(uint2 bytes) const {
        const float4 left = as_floats(mma_bytes_16(quants.x, quants.y, bytes.x, offset_bits()));
        const float4 right = as_floats(mma_bytes_16(quants.z, quants.w, bytes.y, offset_bits()));
        return multiply_add(right, right_scale, multiply_add(left, left_scale, (left_scale + right_scale) * -OFFSET));
    }
};

struct HalfSlice {
    uint4 left, right;

    // A byte plus 128, under the bits 0x64, is the half 1152 + byte.
    static DEVICE uint2 widen(unsigned bytes) {
        const auto pair = [=](int selector) {
            return subtract_halves(__byte_perm(bytes ^ 0x80808080, 0x64, selector), 0x64806480);
        };
        return {pair(0x4140), pair(0x4342)};
    }

    DEVICE float4 dot(uint2 bytes) const {
        return mma_halves(right, widen(bytes.y), mma_halves(left, widen(bytes.x), {}));
    }
};

template <int COUNT> struct Runs {
    uint4 runs[COUNT];

    // Returns what follows the runs.
    DEVICE const uint4* load_runs(const char* chunk) {
        const uint4* from = reinterpret_cast<const uint4*>(chunk);
#pragma unroll
        for (int i = 0; i < COUNT; i++) runs[i] = load_once(from + i * WARP + lane_index());
        return from + COUNT * WARP;
    }
};

// Q4_K and Q5_K: four runs of nibbles, one of fifth bits for Q5_K, then each row's 16 bytes of scales and minima.
template <int BITS> struct WithMinima : Runs<BITS> {
    static constexpr int SLICES = 8, BYTES = 512 * BITS + 256;
    static constexpr bool MINIMA = true;
    uint4 top, bottom;

    DEVICE void load(const char* chunk, Kind) {
        const uint4* headers = this->load_runs(chunk) + lane_index() / 4;
        top = load_once(headers);
        bottom = load_once(headers + 8);
    }

    static DEVICE float scale(uint4 header, int j) {
        const unsigned scales = j < 4 ? header.y & 0x3f3f3f3f : (header.w & 0x0f0f0f0f) | (header.y >> 2 & 0x30303030);
        return scaled_byte(scales, j % 4, 0, unpack_halves(header.x).x);
    }

    DEVICE OneScaleSlice slice(int j) const {
        uint4 quants = move_bits(this->runs[j / 2], j % 2 * 4, 0) & 0x0f0f0f0f;
        if (BITS == 5) quants = quants | (move_bits(this->runs[BITS - 1], j, 4) & 0x10101010);
        return {quants, by_row(scale(top, j), scale(bottom, j))};
    }

    // What every weight of a slice adds, as the A of mma_floats with k for the slice.
    DEVICE float4 minima() const {
        const auto of = [](uint4 header, bool late) {
            const unsigned minima =
                late ? (header.w >> 4 & 0x0f0f0f0f) | (header.z >> 2 & 0x30303030) : header.z & 0x3f3f3f3f;
            return scaled_byte(minima, lane_index() % 4, 0, -unpack_halves(header.x).y);
        };
        return {of(top, false), of(bottom, false), of(top, true), of(bottom, true)};
    }
};

// Half a block of Q6_K: two runs of nibbles, one of high bits, then for each g the 8 + 8 scales of its two rows, then
// for each g their two f16 factors.
struct Q6K : Runs<3> {
    static constexpr int SLICES = 4, BYTES = 1696;
    static constexpr bool MINIMA = false;
    uint4 scales;
    unsigned factors;

    DEVICE void load(const char* chunk, Kind) {
        const uint4* rest = load_runs(chunk);
        scales = load_once(rest + lane_index() / 4);
        factors = __ldg(reinterpret_cast<const unsigned*>(rest + 8) + lane_index() / 4);
    }

    // With its six bits at the top of a byte and the highest flipped, a quant is 4 times its signed value.
    DEVICE TwoScaleSlice slice(int j) const {
        const uint4 low = move_bits(runs[j % 2], j / 2 * 4, 2) & 0x3c3c3c3c;
        const uint4 high = (move_bits(runs[2], 2 * j, 6) & 0xc0c0c0c0) ^ 0x80808080;
        const float2 factor = unpack_halves(factors);
        const auto scale = [&](int byte) {
            return by_row(scaled_byte((j < 2 ? scales.x : scales.y) ^ 0x80808080, byte, 128, factor.x / 4),
                          scaled_byte((j < 2 ? scales.z : scales.w) ^ 0x80808080, byte, 128, factor.y / 4));
        };
        return {low | high, scale(j % 2 * 2), scale(j % 2 * 2 + 1)};
    }
};

// Four blocks of Q8_0: a run each, then for each g and block the f16 scales of its two rows.
struct Q8_0 : Runs<4> {
    static constexpr int SLICES = 4, BYTES = 2176;
    static constexpr bool MINIMA = false;
    uint4 scales;

    DEVICE void load(const char* chunk, Kind) { scales = load_once(load_runs(chunk) + lane_index() / 4); }

    DEVICE OneScaleSlice slice(int j) const {
        const float2 scale = unpack_halves(j == 0 ? scales.x : j == 1 ? scales.y : j == 2 ? scales.z : scales.w);
        return {runs[j], by_row(scale.x, scale.y)};
    }
};

// Four runs of 16 halves. A lane takes words 2t and 2t + 1, the columns that it has of the activations.
struct F16 : Runs<4> {
    static constexpr int SLICES = 2, BYTES = 2048;
    static constexpr bool MINIMA = false;

    DEVICE void load(const char* chunk, Kind) { load_runs(chunk); }
    DEVICE HalfSlice slice(int j) const { return {runs[2 * j], runs[2 * j + 1]}; }
};

// The types whose nibbles each name one of 16 levels: four runs of two blocks each, then each row's scales as GGML has
// them. Those are eight f16 in Q4_0 and IQ4_NL, and 8 bytes in IQ4_XS and MXFP4. Two types share each instance of the
// code, since a driver compiles all of it before the first step.
template <bool HALVES> struct Leveled : Runs<4> {
    static constexpr int SLICES = 8, BYTES = 2048 + (HALVES ? 256 : 128);
    static constexpr bool MINIMA = false;
    // With 8 bytes a row, `top` has both rows.
    uint4 top, bottom;
    bool is_iq4;

    DEVICE void load(const char* chunk, Kind kind) {
        const uint4* scales = load_runs(chunk) + lane_index() / 4;
        top = load_once(scales);
        if (HALVES) bottom = load_once(scales + 8);
        is_iq4 = kind == (HALVES ? KIND_IQ4_NL : KIND_IQ4_XS);
    }

    // The levels of a word's low nibbles, and of its high ones. MXFP4's are doubled.
    DEVICE uint2 look_up(unsigned nibbles) const {
        const uint4 table = is_iq4   ? uint4{0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535}
                            : HALVES ? uint4{0xfbfaf9f8, 0xfffefdfc, 0x03020100, 0x07060504}
                                     : uint4{0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc};
        // A permutation chooses among 8 bytes by three bits of each nibble, and the fourth chooses between two of those.
        const unsigned threes = nibbles & 0x77777777, fourths = 0x32103210 | (nibbles >> 1 & 0x44444444);
        const auto four = [&](int shift) {
            const unsigned low = __byte_perm(table.x, table.y, threes >> shift);
            return __byte_perm(low, __byte_perm(table.z, table.w, threes >> shift), fourths >> shift);
        };
        return {__byte_perm(four(0), four(16), 0x6420), __byte_perm(four(0), four(16), 0x7531)};
    }

    DEVICE float scale(uint4 row, int j) const {
        if (HALVES) {
            const float2 pair = unpack_halves(j < 2 ? row.x : j < 4 ? row.y : j < 6 ? row.z : row.w);
            return j % 2 ? pair.y : pair.x;
        }
        const int six = (row.y >> 4 * j & 15) | (row.x >> (16 + 2 * j) & 3) << 4;
        const unsigned exponent = (j < 4 ? row.x : row.y) >> j % 4 * 8 & 255;
        return is_iq4 ? unpack_halves(row.x).x * (six - 32) : 0.5f * __uint_as_float(exponent << 23);
    }

    DEVICE OneScaleSlice slice(int j) const {
        const uint4 run = runs[j / 2];
        const uint2 upper = look_up(j % 2 ? run.z : run.x), lower = look_up(j % 2 ? run.w : run.y);
        const float4 scales = by_row(scale(top, j), scale(HALVES ? bottom : uint4{top.z, top.w}, j));
        return {{upper.x, lower.x, upper.y, lower.y}, scales};
    }
};

// Calls `use` with an empty chunk of the given kind.
template <class Use> DEVICE void with_format(Kind kind, Use use) {
    switch (kind) {
        case KIND_Q4K: return use(WithMinima<4>{});
        case KIND_Q5K: return use(WithMinima<5>{});
        case KIND_Q6K: return use(Q6K{});
        case KIND_Q8_0: return use(Q8_0{});
        case KIND_Q4_0:
        case KIND_IQ4_NL: return use(Leveled<true>{});
        case KIND_IQ4_XS:
        case KIND_MXFP4: return use(Leveled<false>{});
        default: return use(F16{});
    }
}
