// The host's twins of device/intrinsics.cuh and of the few CUDA built-ins that the kernels use.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "scheduler.h"

#define DEVICE inline

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) int4 {
    int x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

template <class To, class From> To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline int min(int a, int b) { return std::min(a, b); }
inline int max(int a, int b) { return std::max(a, b); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __log2f log2f
inline unsigned __ldg(const unsigned* from) { return *from; }
inline void __threadfence() {}
inline int atomicAdd(int* count, int more) { return std::exchange(*count, *count + more); }
inline unsigned atomicInc(unsigned* count, unsigned top) {
    return std::exchange(*count, *count >= top ? 0 : *count + 1);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned word = 0;
    for (int i = 0; i < 4; i++) word |= ((uint64_t(high) << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
    return word;
}

static char* block_memory;
// Set while what kernels write cannot be touched.
static bool inputs_hidden;

inline char* shared_memory() { return block_memory; }
inline void sync_block() { suspend(State::AtBarrier); }
inline void release_next_kernel() {}

inline void await_inputs() {
    if (!std::exchange(this_fiber().awaited_inputs, true)) suspend(State::AtInputs);
}

inline uint4 load_once(const uint4* from) { return *from; }

inline void prefetch(const void* from, int bytes) {
    if (bytes <= 0 || bytes % 16 || uintptr_t(from) % 16) fault("a prefetch is empty or misaligned");
    if (!inputs_hidden) static_cast<const volatile char*>(from)[bytes - 1];
}

inline void start_copy(uint4* to, const uint4* from) {
    memset(to, 0xff, sizeof(uint4));
    this_fiber().copies.push_back({to, from});
}

inline void await_copies() {
    for (auto [to, from] : this_fiber().copies) memcpy(to, from, sizeof(uint4));
    this_fiber().copies.clear();
}

inline float shuffle(float value, int lane) { return exchange(value)[lane]; }
inline float shuffle_xor(float value, int mask) { return shuffle(value, threadIdx.x % 32 ^ mask); }

inline unsigned warp_max(unsigned value) {
    const unsigned* all = exchange(value);
    return *std::max_element(all, all + 32);
}

inline bool warp_any(bool value) { return warp_max(value); }
inline void sync_warp() { warp_any(false); }
inline float fast_exp2(float x) { return exp2f(x); }

struct Halves {
    _Float16 low, high;
};

inline float2 unpack_halves(unsigned pair) { return {same_bits<Halves>(pair).low, same_bits<Halves>(pair).high}; }
inline unsigned pack_halves(float low, float high) {
    return same_bits<unsigned>(Halves{_Float16(low), _Float16(high)});
}

inline unsigned subtract_halves(unsigned a, unsigned b) {
    return pack_halves(unpack_halves(a).x - unpack_halves(b).x, unpack_halves(a).y - unpack_halves(b).y);
}

// A lane's N values of row g and of row g + 8 of A, and the matching ones of column g of B.
template <class T, int N> struct Operands {
    T top[N], bottom[N], column[N];
};

template <class Sums, class T, int N> Sums mma(Operands<T, N> mine, Sums c) {
    const Operands<T, N>* all = exchange(mine);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int i = 0; i < 4; i++) {
        const Operands<T, N>&a = all[4 * g + i], &left = all[8 * t + i], &right = all[8 * t + 4 + i];
        for (int k = 0; k < N; k++) {
            c.x += a.top[k] * left.column[k], c.y += a.top[k] * right.column[k];
            c.z += a.bottom[k] * left.column[k], c.w += a.bottom[k] * right.column[k];
        }
    }
    return c;
}

inline int4 mma_bytes_16(unsigned top, unsigned bottom, unsigned b, int4 c) {
    return mma(same_bits<Operands<int8_t, 4>>(Operands<unsigned, 1>{{top}, {bottom}, {b}}), c);
}

inline int4 mma_bytes_32(uint4 a, uint2 b, int4 c) {
    return mma(same_bits<Operands<int8_t, 8>>(Operands<unsigned, 2>{{a.x, a.z}, {a.y, a.w}, {b.x, b.y}}), c);
}

inline float4 mma_halves(uint4 a, uint2 b, float4 c) {
    const auto wide = unpack_halves;
    const Operands<float2, 2> pairs = {{wide(a.x), wide(a.z)}, {wide(a.y), wide(a.w)}, {wide(b.x), wide(b.y)}};
    return mma(same_bits<Operands<float, 4>>(pairs), c);
}

inline float4 mma_floats(float4 a, float2 b, float4 c) {
    const auto cut = [](float value) { return __uint_as_float(__float_as_uint(value) & ~0x1fffu); };
    return mma(Operands<float, 2>{{cut(a.x), cut(a.z)}, {cut(a.y), cut(a.w)}, {cut(b.x), cut(b.y)}}, c);
}

DEVICE void* in_global_memory(void* address) { return address; }
