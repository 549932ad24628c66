// Every kernel, as one module. After a change to any file here, run ../regenerate.
#ifdef __CUDACC__
#include "intrinsics.cuh"
#endif
#ifdef TRACING
__shared__ unsigned long long* trace_to;
#undef KERNEL
#define KERNEL(name, Args, max_threads, min_blocks) DEVICE void name##_body(const Args& args); \
    extern "C" __global__ __launch_bounds__(max_threads, min_blocks) void name(const __grid_constant__ Args args, unsigned long long* to) { if (threadIdx.x == 0) trace_to = to; name##_body(args); } \
    DEVICE void name##_body(const Args& args)
#define TRACE(point) if (threadIdx.x == 0) { unsigned long long t; asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t)); asm volatile("red.global.max.u64 [%0], %1;" :: "l"(trace_to + 2 * point), "l"(~t)); asm volatile("red.global.max.u64 [%0], %1;" :: "l"(trace_to + 2 * point + 1), "l"(t)); }
#else
#define TRACE(point)
#endif

#include "common.cuh"
#include "activations.cuh"
#include "formats.cuh"
#include "product.cuh"
#include "rows.cuh"
#include "cache.cuh"
#include "attention.cuh"
#include "select.cuh"

// Products, by the rows that a block takes. `product.rs` has the same table.
KERNEL(product_8, ProductArgs, 768, 1) { Product<1, 1, false, 0, 2>{args}.run(); }
KERNEL(product_16, ProductArgs, 512, 1) { Product<1, 2, false, 0, 2>{args}.run(); }
KERNEL(product_32, ProductArgs, 256, 1) { Product<2, 4, false, 2, 2>{args}.run(); }
KERNEL(product_64, ProductArgs, 256, 1) { Product<2, 8, true, 2>{args}.run(); }
#ifdef VARIANTS
KERNEL(product_8_1, ProductArgs, 768, 1) { Product<1, 1, false, 0, 0>{args}.run(); }
KERNEL(product_8_2, ProductArgs, 768, 1) { Product<1, 1, false, 0, 3>{args}.run(); }
KERNEL(product_8_3, ProductArgs, 512, 1) { Product<1, 1, false, 0, 1>{args}.run(); }
KERNEL(product_8_4, ProductArgs, 512, 1) { Product<1, 1, false, 1, 1>{args}.run(); }
KERNEL(product_8_5, ProductArgs, 512, 1) { Product<1, 1, false, 1, 2>{args}.run(); }
KERNEL(product_8_6, ProductArgs, 512, 1) { Product<2, 1, false, 0, 1>{args}.run(); }
KERNEL(product_8_7, ProductArgs, 512, 1) { Product<2, 1, false, 0, 2>{args}.run(); }
KERNEL(product_8_8, ProductArgs, 768, 1) { Product<1, 1, false, 0, 1>{args}.run(); }
KERNEL(product_16_1, ProductArgs, 256, 1) { Product<2, 2, false, 0, 1>{args}.run(); }
KERNEL(product_16_2, ProductArgs, 512, 1) { Product<1, 2, false, 0, 1>{args}.run(); }
KERNEL(product_32_1, ProductArgs, 256, 1) { Product<2, 4, false, 2, 0>{args}.run(); }
KERNEL(product_64_1, ProductArgs, 256, 1) { Product<2, 8, true, 1>{args}.run(); }
#endif

struct ScanArgs {
    const uint4* words;
    unsigned* found;
};

// Reads 128 bytes a thread, to measure the memory's bandwidth.
KERNEL(scan, ScanArgs, 256, 1) {
    await_inputs();
    uint4 bits = {};
#pragma unroll
    for (int i = 0; i < 8; i++) bits = bits | load_once(args.words + (blockIdx.x * size_t(8) + i) * blockDim.x + threadIdx.x);
    if ((bits.x | bits.y | bits.z | bits.w) == 1) *args.found = 1;
}
