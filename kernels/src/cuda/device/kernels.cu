// Every kernel, as one module. After a change to any file here, run ../regenerate.

// The emulation includes its own intrinsics first.
#ifdef __CUDACC__
#include "intrinsics.cuh"
#endif

#include "common.cuh"
#include "activations.cuh"
#include "formats.cuh"
#include "product.cuh"
#include "rows.cuh"
#include "cache.cuh"
#include "attention.cuh"
#include "delta_net.cuh"
#include "experts.cuh"
#include "select.cuh"
#include "tower.cuh"

// Products, by the rows that a block takes. `geometry.rs` has the same table.
KERNEL(product_8, ProductArgs, 512, 1) { Product<1, 1, READ_HELD>{args}.run(); }
KERNEL(product_16, ProductArgs, 256, 1) { Product<2, 2, READ_HELD>{args}.run(); }
KERNEL(product_32, ProductArgs, 256, 1) { Product<2, 4, READ_DIRECT>{args}.run(); }
KERNEL(product_64, ProductArgs, 256, 1) { Product<2, 8, READ_STAGED>{args}.run(); }

struct ScanArgs {
    const uint4* words;
    unsigned* found;
};

// Reads 128 bytes a thread, to measure the memory's bandwidth.
KERNEL(scan, ScanArgs, 256, 1) {
    await_inputs();
    uint4 bits = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        bits = bits | load_once(args.words + (blockIdx.x * size_t(8) + i) * blockDim.x + threadIdx.x);
    }
    if ((bits.x | bits.y | bits.z | bits.w) == 1) *args.found = 1;
}
