// The kernels of a vision tower, each with blocks of four warps. `gpu/tower.rs` says what they do.
#pragma once

struct TowerArgs {
    float *from, *to;
    void* weights;
    const float* bias;
    int rows, columns, depth, from_stride, to_stride, from_step, to_step, weight_step, finish;
    float factor;
};

constexpr int TOWER_TILE = 64, TOWER_THREADS = 128;
constexpr int FINISH_BY_ADDING = 1, TANH_GELU = 2, EXACT_GELU = 3, WITHOUT_BIAS = 4;

// The sum or the largest of every thread's value. It takes four words of shared memory.
template <bool IS_SUM> DEVICE float of_block(float value) {
    float* warps = reinterpret_cast<float*>(shared_memory());
    value = IS_SUM ? sum_of_lanes<WARP>(value) : max_of_lanes<WARP>(value);
    sync_block();
    if (lane_index() == 0) warps[warp_index()] = value;
    sync_block();
    const float4 all = quad_at(warps, 0);
    return IS_SUM ? total(all) : fmaxf(fmaxf(all.x, all.y), fmaxf(all.z, all.w));
}

DEVICE unsigned pack_finite(float low, float high) {
    return pack_halves(fminf(fmaxf(low, -65504), 65504), fminf(fmaxf(high, -65504), 65504));
}

KERNEL(tower_norm, TowerArgs, TOWER_THREADS, 1) {
    await_inputs();
    const float *from = args.from + blockIdx.x * args.columns, *weights = static_cast<const float*>(args.weights);
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < args.columns; i += TOWER_THREADS) sum += from[i];
    const float mean = __fdividef(of_block<true>(sum), args.columns);
    for (int i = threadIdx.x; i < args.columns; i += TOWER_THREADS) squares += (from[i] - mean) * (from[i] - mean);
    const float unit = rsqrtf(__fdividef(of_block<true>(squares), args.columns) + args.factor);
    for (int i = threadIdx.x; i < args.columns; i += TOWER_THREADS) {
        args.to[blockIdx.x * args.columns + i] = (from[i] - mean) * unit * weights[i] + args.bias[i];
    }
}

// The exact form takes erf from Abramowitz and Stegun's 7.1.26.
DEVICE float gelu(float x, bool is_exact) {
    if (!is_exact) return x * sigmoid(1.5957691216f * x * (1 + 0.044715f * x * x));
    const float t = __fdividef(1, 1 + 0.3275911f * 0.70710678f * fabsf(x));
    const float series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    const float tail = 0.5f * t * series * fast_exp(-0.5f * x * x);
    return x * (x < 0 ? tail : 1 - tail);
}

// Stores two sums of the block's tile.
DEVICE void store_sums(const TowerArgs& args, int row, int column, float2 sums) {
    row += blockIdx.x * TOWER_TILE;
    column += blockIdx.y * TOWER_TILE;
    if (row >= args.rows || column >= args.columns) return;
    float2& to = *reinterpret_cast<float2*>(args.to + blockIdx.z * args.to_step + row * args.to_stride + column);
    if (args.finish != WITHOUT_BIAS) sums = {sums.x + args.bias[column], sums.y + args.bias[column + 1]};
    if (args.finish == FINISH_BY_ADDING) sums = {sums.x + to.x, sums.y + to.y};
    if (args.finish == TANH_GELU || args.finish == EXACT_GELU) {
        sums = {gelu(sums.x, args.finish == EXACT_GELU), gelu(sums.y, args.finish == EXACT_GELU)};
    }
    to = sums;
}

// Inputs and weights pass through shared memory as f16, 32 columns at a time. Each warp has a quarter of the tile.
//
// A lane reads 8 columns that lie together, and not those that the instruction names. Both factors do, so the sum is the same.
KERNEL(tower_product, TowerArgs, TOWER_THREADS, 1) {
    await_inputs();
    uint4 *inputs = reinterpret_cast<uint4*>(shared_memory()), *weights = inputs + 4 * TOWER_TILE;
    const int g = lane_index() / 4, t = lane_index() % 4;
    const int first_row = warp_index() / 2 * 32, first_output = warp_index() % 2 * 32;
    float4 sums[2][4] = {};
    for (int start = 0; start < args.depth; start += 32) {
#pragma unroll
        for (int part = 0; part < 2; part++) {
            // Rows past the last repeat it.
            const int i = part * TOWER_THREADS + threadIdx.x, column = start + 8 * t;
            const int row = min(int(blockIdx.x) * TOWER_TILE + i / 4, args.rows - 1);
            const int output = min(int(blockIdx.y) * TOWER_TILE + i / 4, args.columns - 1);
            const float* from = args.from + blockIdx.z * args.from_step + row * args.from_stride + column;
            const float4 a = quad_at(from, 0), b = quad_at(from, 1);
            inputs[i] = {pack_finite(a.x, a.y), pack_finite(a.z, a.w), pack_finite(b.x, b.y), pack_finite(b.z, b.w)};
            weights[i] = static_cast<const uint4*>(args.weights)[(blockIdx.z * args.weight_step + output * args.depth + column) / 8];
        }
        sync_block();
#pragma unroll
        for (int down = 0; down < 2; down++) {
            const uint4 top = inputs[4 * (first_row + 16 * down + g) + t], bottom = inputs[4 * (first_row + 16 * down + g + 8) + t];
#pragma unroll
            for (int across = 0; across < 4; across++) {
                const uint4 w = weights[4 * (first_output + 8 * across + g) + t];
                sums[down][across] = mma_halves({top.x, bottom.x, top.y, bottom.y}, {w.x, w.y}, sums[down][across]);
                sums[down][across] = mma_halves({top.z, bottom.z, top.w, bottom.w}, {w.z, w.w}, sums[down][across]);
            }
        }
        sync_block();
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int row = first_row + i / 4 * 16 + g, column = first_output + i % 4 * 8 + 2 * t;
        store_sums(args, row, column, {sums[i / 4][i % 4].x, sums[i / 4][i % 4].y});
        store_sums(args, row + 8, column, {sums[i / 4][i % 4].z, sums[i / 4][i % 4].w});
    }
}

// Two values from `column` on of a head, after a patch's rotation.
DEVICE float2 rotated_pair(const TowerArgs& args, int row, const float* head, int column) {
    const int middle = args.columns / 2, pair = column < middle ? column : column - middle;
    const float4 turns = quad_at(args.bias, (row * middle + pair) / 2);
    const float *a = head + pair, *b = a + middle;
    if (column < middle) return {a[0] * turns.x - b[0] * turns.y, a[1] * turns.z - b[1] * turns.w};
    return {a[0] * turns.y + b[0] * turns.x, a[1] * turns.w + b[1] * turns.z};
}

KERNEL(tower_rotate, TowerArgs, TOWER_THREADS, 1) {
    await_inputs();
    const int thread = blockIdx.x * TOWER_THREADS + threadIdx.x, width = args.from_stride / 3, middle = args.columns / 2;
    const int first = thread / (args.depth / 2) * 2, column = thread % (args.depth / 2) * 2;
    if (first >= args.to_stride) return;
    const int cache = blockIdx.y * args.to_stride * args.depth;
    float2 values[2] = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int row = first + i;
        float2 key = {};
        if (row < args.rows && column < args.columns) {
            float* head = args.from + row * args.from_stride + blockIdx.y * args.columns;
            key = rotated_pair(args, row, head + width, column);
            values[i] = {head[2 * width + column], head[2 * width + column + 1]};
            if (column < middle) {
                const float2 a = rotated_pair(args, row, head, column), b = rotated_pair(args, row, head, column + middle);
                *reinterpret_cast<float2*>(head + column) = {a.x * args.factor, a.y * args.factor};
                *reinterpret_cast<float2*>(head + column + middle) = {b.x * args.factor, b.y * args.factor};
            }
        }
        static_cast<unsigned*>(args.weights)[(cache + row * args.depth + column) / 2] = pack_finite(key.x, key.y);
    }
    unsigned* to = reinterpret_cast<unsigned*>(args.to) + (cache + column * args.to_stride + first) / 2;
    to[0] = pack_finite(values[0].x, values[1].x);
    to[args.to_stride / 2] = pack_finite(values[0].y, values[1].y);
}

KERNEL(tower_softmax, TowerArgs, TOWER_THREADS, 1) {
    await_inputs();
    float* scores = args.to + (blockIdx.y * args.rows + blockIdx.x) * args.to_stride;
    float top = -1e30f, sum = 0;
    for (int i = threadIdx.x; i < args.columns; i += TOWER_THREADS) top = fmaxf(top, scores[i]);
    top = of_block<false>(top);
    for (int i = threadIdx.x; i < args.columns; i += TOWER_THREADS) sum += fast_exp2(scores[i] - top);
    const float unit = __fdividef(1, of_block<true>(sum));
    for (int i = threadIdx.x; i < args.to_stride; i += TOWER_THREADS) {
        scores[i] = i < args.columns ? fast_exp2(scores[i] - top) * unit : 0;
    }
}
