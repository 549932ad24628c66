// Every instruction that plain C++ cannot say. The emulation has a twin of each, so nothing else here is PTX.
//
// In the matrix instructions, a lane is (g, t) = (lane / 4, lane % 4). It holds rows g and g + 8 of A, column g of B,
// and of the 16 by 8 result [(g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)].
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL(name, Args, max_threads, min_blocks) \
    extern "C" __global__ __launch_bounds__(max_threads, min_blocks) void name(const __grid_constant__ Args args)

DEVICE char* shared_memory() {
    extern __shared__ uint4 shared[];
    return reinterpret_cast<char*>(shared);
}

// Unlike __syncthreads, it lets the warps of a block arrive from different places in the code.
DEVICE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

DEVICE void sync_warp() { __syncwarp(); }

// Lets the next kernel start. Until its own await_inputs, it may read only what no kernel writes, and write nothing.
DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernel before this one has finished. Some thread of every grid must call it, or the chain breaks.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Brings a range into the L2 cache. The whole warp calls it, with an address and a size that are multiples of 16.
DEVICE void prefetch(const void* from, int bytes) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x % 32 == 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#else
#pragma unroll 1
    for (int at = threadIdx.x % 32 * 128; at < bytes; at += 32 * 128) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(from) + at));
    }
#endif
}

// Reads constant memory that this multiprocessor will not read again.
DEVICE uint4 load_once(const uint4* from) {
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from));
    return v;
}

// Starts a copy from global to shared memory, which this thread's await_copies completes.
DEVICE void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
    const unsigned address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

DEVICE float shuffle(float value, int lane) { return __shfl_sync(~0u, value, lane); }
DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
DEVICE bool warp_any(bool value) { return __any_sync(~0u, value); }

DEVICE unsigned warp_max(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(~0u, value);
#else
    for (int mask = 16; mask > 0; mask /= 2) value = max(value, __shfl_xor_sync(~0u, value, mask));
    return value;
#endif
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float2 unpack_halves(unsigned pair) {
    float2 v;
    asm("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(v.x), "=f"(v.y)
        : "r"(pair));
    return v;
}

DEVICE unsigned pack_halves(float low, float high) {
    unsigned pair;
    asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
    return pair;
}

DEVICE unsigned subtract_halves(unsigned a, unsigned b) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

// c + A B over 16 signed bytes. Each word holds k = 4t to 4t + 3; `top` is row g and `bottom` row g + 8.
DEVICE int4 mma_bytes_16(unsigned top, unsigned bottom, unsigned b, int4 c) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
        : "r"(top), "r"(bottom), "r"(b));
#else
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%6}, {%0, %1};"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%5}, {%6}, {%2, %3};"
        : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
        : "r"(top), "r"(bottom), "r"(b));
#endif
    return c;
}

// The same over 32 bytes: (a.x, a.y, b.x), then (a.z, a.w, b.y).
DEVICE int4 mma_bytes_32(uint4 a, uint2 b, int4 c) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return c;
#else
    return mma_bytes_16(a.z, a.w, b.y, mma_bytes_16(a.x, a.y, b.x, c));
#endif
}

// c + A B over 16 halves: (a.x, a.y, b.x) hold k = 2t and 2t + 1, and (a.z, a.w, b.y) hold 8 more.
DEVICE float4 mma_halves(uint4 a, uint2 b, float4 c) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return c;
}

// c + A B over 8 floats that have been through round_for_mma: (a.x, a.y, b.x) hold k = t, and the rest k = t + 4.
DEVICE float4 mma_floats(float4 a, float2 b, float4 c) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)), "r"(__float_as_uint(a.w)),
          "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
#else
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int k = 0; k < 8; k++) {
        const float top = shuffle(k < 4 ? a.x : a.z, 4 * g + k % 4), bottom = shuffle(k < 4 ? a.y : a.w, 4 * g + k % 4);
        const float left = shuffle(k < 4 ? b.x : b.y, 8 * t + k % 4);
        const float right = shuffle(k < 4 ? b.x : b.y, 8 * t + 4 + k % 4);
        c = {c.x + top * left, c.y + top * right, c.z + bottom * left, c.w + bottom * right};
    }
#endif
    return c;
}

// For an address that was itself read from memory, which the compiler would otherwise reach with generic loads.
DEVICE void* in_global_memory(void* address) {
    __builtin_assume(__isGlobal(address));
    return address;
}
