// What comes before and after the products of experts. These kernels pass over a bucket's padding, which so reads no
// expert.
#pragma once

// The rows in a block of the router.
constexpr int ROUTE_ROWS = 8;
constexpr int MAX_USED = 16;

struct ExpertsArgs {
    // What the kernel quantizes to, and the weights of its norm.
    Activations next;
    const float* norm;
    const StepHeader* step;
    float* hidden;
    // By place, the results of the routed experts; and by row, those of the shared one.
    const float *results, *shared_results;
    // Rows of f32. The second is null without a shared expert.
    const float *router, *shared_router;
    // The sections of a gpu::Grouping.
    float* logits;
    Choice* choices;
    int* places;
    ExpertTile* tiles;
    // Null, or a counter that is zero between launches. Then the router's last block also chooses and groups.
    unsigned* arrivals;
    int experts, used, tile_rows, tile_count;
    float norm_eps;
    int unused;

    // Entry `experts` is the shared expert's. The next is spare, since our products apply a norm's factor themselves.
    DEVICE float* logits_of(int row) const { return logits + row * (experts + 2); }
};

// The router's logits, in f32 from the residual stream itself. A warp multiplies one expert's weights by a few rows.
DEVICE void route_rows(const ExpertsArgs& args) {
    const int first_row = blockIdx.y * ROUTE_ROWS, rows = args.step->rows - first_row, width = args.next.width;
    if (rows <= 0) return;
    const int expert = blockIdx.x * warp_count() + warp_index();
    const float* weights = expert < args.experts ? args.router + expert * width : args.shared_router;
    const bool active = weights && expert <= args.experts;
    if (active) prefetch(weights, width * sizeof(float));
    await_inputs();
    if (!active) return;
    float sums[ROUTE_ROWS] = {}, squares[ROUTE_ROWS] = {};
#pragma unroll 2
    for (int quad = lane_index(); quad < width / 4; quad += WARP) {
        const float4 weight = quad_at(weights, quad) * quad_at(args.norm, quad);
#pragma unroll
        for (int i = 0; i < ROUTE_ROWS; i++) {
            const float4 value = i < rows ? quad_at(args.hidden + (first_row + i) * width, quad) : float4{};
            sums[i] += total(weight * value), squares[i] += total(value * value);
        }
    }
#pragma unroll
    for (int i = 0; i < ROUTE_ROWS; i++) {
        if (i >= rows) break;
        const float unit = rsqrtf(__fdividef(sum_of_lanes<WARP>(squares[i]), width) + args.norm_eps);
        const float logit = sum_of_lanes<WARP>(sums[i]) * unit;
        if (lane_index() == 0) args.logits_of(first_row + i)[expert] = logit;
    }
}

// Chooses and weighs the experts of a row. An expert's rank is the number that beat it. Logits are compared as
// integers, so that even NaNs give each rank to exactly one expert.
DEVICE void choose_experts(const ExpertsArgs& args, int row) {
    const int thread = threadIdx.x;
    int *chosen = reinterpret_cast<int*>(shared_memory()), *keys = chosen + MAX_USED;
    // Turns a float's bits into an integer of the same order, and back.
    const auto reorder = [](int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; };
    await_inputs();
#pragma unroll 1
    for (int expert = thread; expert < args.experts; expert += blockDim.x) {
        keys[expert] = reorder(__float_as_uint(args.logits_of(row)[expert]));
    }
    sync_block();
#pragma unroll 1
    for (int expert = thread; expert < args.experts; expert += blockDim.x) {
        const int key = keys[expert];
        int rank = 0;
#pragma unroll 8
        for (int other = 0; other < args.experts; other++) {
            rank += keys[other] > key || (keys[other] == key && other < expert);
        }
        if (rank < args.used) chosen[rank] = expert;
    }
    sync_block();
    const auto logit = [&](int rank) { return __int_as_float(reorder(keys[chosen[rank]])); };
    const float odds = thread < args.used ? fast_exp(logit(thread) - logit(0)) : 0;
    const float weight = __fdividef(odds, sum_of_lanes<MAX_USED>(odds));
    if (thread < args.used) args.choices[row * args.used + thread] = {chosen[thread], weight};
}

// Finds the places of a row, and quantizes the row to each. Every block counts all choices for itself, so that
// none waits for another, and the places do not depend on which runs first. There are more octets than MAX_USED.
DEVICE void place_row(const ExpertsArgs& args, int row) {
    const int rows = args.step->rows, thread = threadIdx.x, choice = thread / 8, used = args.used;
    // This row's places, and then the first place that no expert has.
    int* found = reinterpret_cast<int*>(shared_memory());
    // By expert, the rows that chose it in the low half, and those before this one in the high half.
    int* counts = found + MAX_USED + 1;
    await_inputs();
#pragma unroll 1
    for (int expert = thread; expert < args.experts; expert += blockDim.x) counts[expert] = 0;
    sync_block();
#pragma unroll 1
    for (int i = thread; i < rows * used; i += blockDim.x) {
        atomicAdd(counts + args.choices[i].expert, i < row * used ? 0x10001 : 1);
    }
    sync_block();

    const int expert = choice < used ? args.choices[row * used + choice].expert : choice == used ? args.experts : 0;
    const int shift = __ffs(args.tile_rows) - 1;
    int before = 0;
#pragma unroll 4
    for (int other = thread % 8; other < expert; other += 8) {
        before += ((counts[other] & 0xffff) + args.tile_rows - 1) >> shift;
    }
    int place = int(sum_of_lanes<8>(before)) << shift;
    if (thread % 8 == 0 && choice < used) {
        const int earlier = counts[expert] >> 16, left = (counts[expert] & 0xffff) - earlier;
        place += earlier;
        args.places[row * used + choice] = place;
        if ((earlier & (args.tile_rows - 1)) == 0) args.tiles[place >> shift] = {expert, min(left, args.tile_rows)};
    }
    if (thread % 8 == 0 && choice <= used) found[choice] = place;
    sync_block();

#pragma unroll 1
    for (int tile = (found[used] >> shift) + thread; row == 0 && tile < args.tile_count; tile += blockDim.x) {
        args.tiles[tile] = {};
    }
#pragma unroll 1
    for (int quad = thread; 4 * (quad - lane_index()) < args.next.width; quad += blockDim.x) {
        const bool active = 4 * quad < args.next.width;
        float4 values = {}, weights = {};
        if (active) values = quad_at(args.hidden + row * args.next.width, quad), weights = quad_at(args.norm, quad);
#pragma unroll 1
        for (int i = 0; i < used; i++) store_for_norm(args.next, found[i], 4 * quad, values, weights, active);
    }
}

KERNEL(route, ExpertsArgs, 256, 1) {
    release_next_kernel();
    route_rows(args);
    if (!args.arrivals || !is_last_block(args.arrivals, gridDim.x)) return;
#pragma unroll 1
    for (int row = 0; row < args.step->rows; row++) sync_block(), choose_experts(args, row);
#pragma unroll 1
    for (int row = 0; row < args.step->rows; row++) sync_block(), place_row(args, row);
}

KERNEL(choose, ExpertsArgs, 256, 1) {
    release_next_kernel();
    if (int(blockIdx.x) < args.step->rows) choose_experts(args, blockIdx.x);
}

KERNEL(group_rows, ExpertsArgs, 256, 1) {
    release_next_kernel();
    if (int(blockIdx.x) < args.step->rows) place_row(args, blockIdx.x);
}

// Adds the weighted results of a row's experts to the residual stream, the best first, and quantizes it for the next
// norm. A block of two warps makes 256 columns of one row.
KERNEL(combine, ExpertsArgs, 64, 1) {
    release_next_kernel();
    const int row = blockIdx.y, quad = blockIdx.x * blockDim.x + threadIdx.x, width = args.next.width;
    if (row >= args.step->rows) return;
    await_inputs();
    const bool active = 4 * quad < width;
    float4 sum = {}, weights = {};
    if (active) {
#pragma unroll 4
        for (int i = row * args.used; i < (row + 1) * args.used; i++) {
            sum = sum + quad_at(args.results + args.places[i] * width, quad) * args.choices[i].weight;
        }
        if (args.shared_router) {
            sum = sum + quad_at(args.shared_results + row * width, quad) * sigmoid(args.logits_of(row)[args.experts]);
        }
        float4& residual = reinterpret_cast<float4*>(args.hidden + row * width)[quad];
        residual = sum = sum + residual;
        weights = quad_at(args.norm, quad);
    }
    store_for_norm(args.next, row, 4 * quad, sum, weights, active);
}
