// Small arithmetic, and the records that the host writes.
#pragma once

constexpr int WARP = 32;

DEVICE int lane_index() { return threadIdx.x % WARP; }
DEVICE int warp_index() { return threadIdx.x / WARP; }
DEVICE int warp_count() { return blockDim.x / WARP; }
DEVICE int div_ceil(int a, int b) { return (a + b - 1) / b; }

DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
DEVICE float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
DEVICE float total(float4 v) { return v.x + v.y + (v.z + v.w); }

DEVICE float4 quad_at(const float* values, int quad) { return reinterpret_cast<const float4*>(values)[quad]; }

DEVICE float4 multiply_add(float4 a, float4 b, float4 c) {
    return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

DEVICE float fast_exp(float x) { return fast_exp2(1.44269504f * x); }
DEVICE float sigmoid(float x) { return __fdividef(1, 1 + fast_exp(fminf(-x, 80))); }
DEVICE float4 sigmoid(float4 v) { return {sigmoid(v.x), sigmoid(v.y), sigmoid(v.z), sigmoid(v.w)}; }

// Rounds to the 11 bits of precision that mma_floats keeps. Left alone, it would truncate.
DEVICE float round_for_mma(float value) { return __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu); }

DEVICE float4 round_for_mma(float4 v) {
    return {round_for_mma(v.x), round_for_mma(v.y), round_for_mma(v.z), round_for_mma(v.w)};
}

// Over each run of LANES lanes.
template <int LANES> DEVICE float sum_of_lanes(float value) {
#pragma unroll
    for (int mask = LANES / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
    return value;
}

template <int LANES> DEVICE float max_of_lanes(float value) {
#pragma unroll
    for (int mask = LANES / 2; mask > 0; mask /= 2) value = fmaxf(value, shuffle_xor(value, mask));
    return value;
}

// Whether the other `count - 1` blocks have come here, so that this one may read what they wrote. The counter is zero
// before and after they all have. It takes the first word of shared memory.
DEVICE bool is_last_block(unsigned* arrivals, int count) {
    int& last = *reinterpret_cast<int*>(shared_memory());
    sync_block();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(arrivals, count - 1) == count - 1;
        __threadfence();
    }
    sync_block();
    return last;
}

// The records of gpu::Bucket, gpu::Grouping and gpu::PickLayout.
struct alignas(16) StepHeader {
    int rows, tiles, longest, recurrences;
};

struct alignas(16) RowRecord {
    int token, position;
    // The block of the cache that takes its key and value.
    void* block;
};

struct alignas(16) TileRecord {
    int first_row, rows, first_position, table;
};

struct alignas(16) RecurrenceRecord {
    int first_row, rows;
    void* from;
    int saves, replays, records, lists;
};

struct alignas(16) SaveRecord {
    int tokens, unused;
    void* block;
};

struct alignas(8) Choice {
    int expert;
    float weight;
};

struct alignas(8) ExpertTile {
    int expert, rows;
};

struct alignas(16) PickRecord {
    int row;
    unsigned short k, survey;
    float repeat, presence;
};
