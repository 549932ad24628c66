// Weights times activations on the integer tensor cores, and what follows a product in the forward pass.
//
// A block owns whole groups of 32 outputs, so that it can quantize them for the next product. Its warps divide among
// them the tiles, the matrices of a gated pair, the groups, and the columns. They add up in shared memory.
// Where FINISH_ADD has too few groups to fill the card, blockIdx.z splits the columns further.
// For experts, each matrix is those of all, one below the other, and blockIdx.x is a tile of a gpu::Grouping.
#pragma once

enum Finish : int {
    // values = norm · product
    FINISH_STORE,
    // next = silu(norm · first product) * (norm · second product)
    FINISH_GATE,
    // values += product, and next = values on their way into `next_norm`
    FINISH_ADD,
};

struct ProductArgs {
    Activations input, next;
    // A gated pair, or up to three matrices whose outputs lie end to end.
    Matrix matrices[3];
    float* values;
    const float* next_norm;
    // Null, or a word for each group, which is skipped if that is zero.
    const unsigned* wanted;
    // Null, except for experts.
    const ExpertTile* routes;
    // Weights of the next product. Each block, when it has read its own, asks the L2 cache for `upcoming_bytes`.
    const char* upcoming;
    // With splits: their sums by [split][row][output], and by [group][four rows] how many have arrived, which is zero
    // between launches.
    float4* split_sums;
    unsigned* arrivals;
    // Where each of the matrices ends, in groups.
    int ends[3];
    int rows;
    Finish finish;
    float norm_eps;
    int block_groups, column_parts;
    // How many chunks ahead a warp asks the L2 cache for: at least one.
    int prefetch_chunks;
    int upcoming_bytes;
};

// One warp's share of a group for one row: the outputs, and the squares of the inputs that it has read.
struct GroupSums {
    float4 outputs[GROUP / 4];
    float4 squares;
};

// A lane's inputs to one chunk's columns, by panel and pair of slices. They are read as they are used.
struct Inputs {
    const Panel* panels;
    int first_pair, lane;

    DEVICE uint4 quants(int n, int pair) const { return panels[n].quants[first_pair + pair][lane]; }
    DEVICE float4 scales(int n, int pair) const { return panels[n].scales[first_pair + pair][lane % 4]; }
    DEVICE float4 totals(int n) const { return panels[n].totals[lane]; }
};

// The same, read all at once. With few rows there is too little arithmetic to hide one read behind another.
template <int PANELS, int PAIRS> struct HeldInputs {
    uint4 all_quants[PANELS][PAIRS];
    float4 all_scales[PANELS][PAIRS], all_totals[PANELS];

    DEVICE void load(const Inputs& inputs) {
#pragma unroll
        for (int n = 0; n < PANELS; n++) {
            all_totals[n] = inputs.totals(n);
#pragma unroll
            for (int i = 0; i < PAIRS; i++) {
                all_quants[n][i] = inputs.quants(n, i), all_scales[n][i] = inputs.scales(n, i);
            }
        }
    }

    DEVICE uint4 quants(int n, int pair) const { return all_quants[n][pair]; }
    DEVICE float4 scales(int n, int pair) const { return all_scales[n][pair]; }
    DEVICE float4 totals(int n) const { return all_totals[n]; }
};

// How a product reads its inputs.
enum Reading {
    READ_HELD,
    READ_DIRECT,
    // The block brings them to shared memory a panel ahead, and so cannot divide the columns.
    READ_STAGED,
};

DEVICE float silu(float x) { return __fdividef(x, 1 + fast_exp2(fminf(-1.44269504f * x, 120))); }

// A warp multiplies TILES tiles by PANELS panels of rows.
template <int TILES, int PANELS, Reading READING> struct Product {
    static constexpr bool STAGED = READING == READ_STAGED;
    static constexpr int WARPS_A_GROUP = GROUP_TILES / TILES;
    // Results pass through shared memory this many panels at a time.
    static constexpr int ROUND_PANELS = PANELS < 4 ? PANELS : 4;
    static constexpr int ROUND_ROWS = ROUND_PANELS * PANEL_ROWS;

    const ProductArgs& args;
    float4 sums[TILES][PANELS] = {};
    float squares[PANELS] = {};
    // Where the rows that exist end.
    int end_row = args.rows;

    // Only decoding splits.
    static DEVICE int splits() { return READING == READ_HELD ? gridDim.z : 1; }
    static DEVICE int split() { return READING == READ_HELD ? blockIdx.z : 0; }
    DEVICE int first_row() const { return blockIdx.x * PANELS * PANEL_ROWS; }
    DEVICE int first_group() const { return blockIdx.y * args.block_groups; }
    DEVICE int first_tile() const { return warp_index() % WARPS_A_GROUP * TILES; }
    DEVICE int matrices_a_group() const { return args.finish == FINISH_GATE ? 2 : 1; }

    DEVICE const Panel* input_panels(int across) const { return args.input.panel(blockIdx.x * PANELS, across); }
    static DEVICE Panel* stage(int across) { return reinterpret_cast<Panel*>(shared_memory()) + across % 2 * PANELS; }

    DEVICE void start_staging(int across) const {
        uint4* to = reinterpret_cast<uint4*>(stage(across));
        const uint4* from = reinterpret_cast<const uint4*>(input_panels(across));
#pragma unroll 1
        for (int i = threadIdx.x; i < PANELS * int(sizeof(Panel) / sizeof(uint4)); i += blockDim.x) {
            start_copy(to + i, from + i);
        }
    }

    // False for any number below 32, which no compiler knows. A branch on it keeps ptxas from starting so much later
    // work early that it spills.
    DEVICE bool never(int small) const { return small >= args.input.width; }

    // Adds one chunk of each tile. A panel's squares count with the chunk that `opens` it.
    template <class Chunk, class AnyInputs>
    DEVICE void multiply(const Chunk (&chunks)[TILES], const AnyInputs& inputs, bool opens) {
#pragma unroll
        for (int n = 0; n < PANELS; n++) {
            const float4 totals = inputs.totals(n);
            if (opens) squares[n] += totals.z + totals.w;
            if constexpr (Chunk::MINIMA) {
#pragma unroll
                for (int m = 0; m < TILES; m++) {
                    sums[m][n] = mma_floats(round_for_mma(chunks[m].minima()), {totals.x, totals.y}, sums[m][n]);
                }
            }
        }
#pragma unroll
        for (int j = 0; j < Chunk::SLICES; j += 2) {
            if (TILES > 1 && (STAGED || j > 0) && never(j)) break;
#pragma unroll
            for (int n = 0; n < PANELS; n++) {
                if (PANELS > 4 && (n == 3 || n == 6) && never(j + n)) break;
                const uint4 q = inputs.quants(n, j / 2);
                const float4 s = inputs.scales(n, j / 2);
                const uint2 first = {q.x, q.y}, second = {q.z, q.w};
                const float4 first_scale = {s.x, s.y, s.x, s.y}, second_scale = {s.z, s.w, s.z, s.w};
#pragma unroll
                for (int m = 0; m < TILES; m++) {
                    sums[m][n] = multiply_add(chunks[m].slice(j).dot(first), first_scale, sums[m][n]);
                    sums[m][n] = multiply_add(chunks[m].slice(j + 1).dot(second), second_scale, sums[m][n]);
                }
            }
        }
    }

    // Goes along this warp's part of its tiles. Weights are constant, so they start moving before the inputs exist.
    template <class Chunk> DEVICE void accumulate(const Matrix& matrix, int group, int part) {
        constexpr int CHUNKS_A_PANEL = PANEL_SLICES / Chunk::SLICES, STEP_BYTES = GROUP_TILES * Chunk::BYTES;
        const int share = div_ceil(matrix.chunks_across, args.column_parts * splits());
        const int begin = (split() * args.column_parts + part) * share, end = min(begin + share, matrix.chunks_across);
        if (begin >= end) return;
        const char* weights = matrix.chunk<Chunk>(group, first_tile(), begin);
        Chunk chunks[TILES];
        const auto load = [&] {
#pragma unroll
            for (int m = 0; m < TILES; m++) chunks[m].load(weights + m * Chunk::BYTES, matrix.kind);
        };
        const auto request = [&](int ahead, int count) {
            if (first_tile() == 0) prefetch(weights + ahead * STEP_BYTES, count * STEP_BYTES);
        };
        // Lanes past the last row repeat it, which costs no traffic.
        const int last_row = end_row - first_row() - 1;
        const int lane = PANELS > 1 ? lane_index() : min(lane_index(), 4 * last_row + lane_index() % 4);

        load();
        if (begin + 1 < end) request(1, min(args.prefetch_chunks, end - begin - 1));
        await_inputs();
        if (STAGED) start_staging(0);
#pragma unroll 1
        for (int index = begin; index < end; index++) {
            const int across = unsigned(index) / CHUNKS_A_PANEL;
            const int first_pair = unsigned(index) % CHUNKS_A_PANEL * Chunk::SLICES / 2;
            const Inputs inputs = {STAGED ? stage(across) : input_panels(across), first_pair, lane};
            // The branch after these reads keeps the compiler from moving them down to their uses.
            HeldInputs<PANELS, Chunk::SLICES / 2> held;
            if (READING == READ_HELD) held.load(inputs);
            if (index + 1 + args.prefetch_chunks < end) request(1 + args.prefetch_chunks, 1);
            if (STAGED && first_pair == 0) {
                await_copies();
                sync_block();
                if (across + 1 < args.input.panels_across) start_staging(across + 1);
            }
            if (READING == READ_HELD) multiply(chunks, held, first_pair == 0);
            else multiply(chunks, inputs, first_pair == 0);

            // When staging, the last chunk is read twice: a read with no branch around it can begin early.
            const bool more = index + 1 < end;
            if (more) weights += STEP_BYTES;
            if (more || STAGED) load();
        }
    }

    // Shared memory holds GroupSums by [column part][group][matrix][row].
    DEVICE void share_sums(int round) const {
        const int g = lane_index() / 4, t = lane_index() % 4;
        GroupSums* rows = reinterpret_cast<GroupSums*>(shared_memory()) + warp_index() / WARPS_A_GROUP * ROUND_ROWS;
#pragma unroll
        for (int n = 0; n < PANELS; n++) {
            if (n / ROUND_PANELS != round) continue;
            GroupSums* panel = rows + n % ROUND_PANELS * PANEL_ROWS;
            if (first_tile() == 0) (&panel[g].squares.x)[t] = squares[n];
#pragma unroll
            for (int m = 0; m < TILES; m++) {
                float* left = &panel[2 * t].outputs[0].x + (first_tile() + m) * TILE_ROWS + g;
                float* right = &panel[2 * t + 1].outputs[0].x + (first_tile() + m) * TILE_ROWS + g;
                left[0] = sums[m][n].x, right[0] = sums[m][n].y, left[8] = sums[m][n].z, right[8] = sums[m][n].w;
            }
        }
    }

    // Whether this warp is the last of its splits to arrive. If so, `sum` becomes their total, added in a fixed order.
    DEVICE bool join_splits(float4& sum, int row, int column, unsigned* arrivals, bool active) const {
        const int width = args.ends[2] * GROUP, stride = args.rows * width / 4;
        float4* sums = args.split_sums + (row * width + column) / 4;
        if (active) sums[split() * stride] = sum;
        __threadfence();
        sync_warp();
        if (!warp_any(lane_index() == 0 && atomicInc(arrivals, splits() - 1) == splits() - 1)) return false;
        __threadfence();
        sum = {};
#pragma unroll 4
        for (int i = 0; i < splits(); i++) sum = sum + sums[i * stride];
        return true;
    }

    // Eight lanes finish one group of one row.
    DEVICE void finish(int round) const {
        const int round_start = first_row() + round * ROUND_ROWS;
        const int items = min(end_row - round_start, ROUND_ROWS) * args.block_groups;
        const int part_stride = args.block_groups * matrices_a_group() * ROUND_ROWS;
#pragma unroll 1
        for (int first = 4 * warp_index(); first < items; first += 4 * warp_count()) {
            const int item = first + lane_index() / 8;
            const bool active = item < items;
            const int row_here = active ? item >> (__ffs(args.block_groups) - 1) : 0;
            const int group_here = item & (args.block_groups - 1), word = lane_index() % 8;
            const int row = round_start + row_here, column = (first_group() + group_here) * GROUP + 4 * word;
            float4* value = reinterpret_cast<float4*>(args.values + row * args.ends[2] * GROUP + column);
            float4 residual = {}, weights = {};
            if (args.finish == FINISH_ADD && active) {
                residual = *value;
                weights = *reinterpret_cast<const float4*>(args.next_norm + column);
            }

            const GroupSums* from = reinterpret_cast<GroupSums*>(shared_memory());
            from += group_here * matrices_a_group() * ROUND_ROWS + row_here;
            float4 sum = {}, up = {}, square_sums = {};
#pragma unroll 4
            for (int part = 0; part < args.column_parts; part++, from += part_stride) {
                sum = sum + from->outputs[word];
                square_sums = square_sums + from->squares;
                if (args.finish == FINISH_GATE) up = up + from[ROUND_ROWS].outputs[word];
            }

            if (splits() > 1) {
                unsigned* arrivals = args.arrivals + blockIdx.y * div_ceil(items, 4) + first / 4;
                if (!join_splits(sum, row, column, arrivals, active)) continue;
            }

            const float norm = rsqrtf(__fdividef(total(square_sums), args.input.width) + args.norm_eps);
            if (args.finish == FINISH_STORE) {
                if (active) *value = sum * norm;
            } else if (args.finish == FINISH_GATE) {
                const float4 gate = {silu(sum.x * norm), silu(sum.y * norm), silu(sum.z * norm), silu(sum.w * norm)};
                store_quantized(args.next, row, column, gate * (up * norm), 0, active);
            } else {
                if (active) *value = residual + sum;
                store_for_norm(args.next, row, column, residual + sum, weights, active);
            }
        }
    }

    DEVICE void run() {
        release_next_kernel();
        const int unit = warp_index() / WARPS_A_GROUP / matrices_a_group();
        const int group = first_group() + unit % args.block_groups, part = unit / args.block_groups;
        const bool gated = args.finish == FINISH_GATE;
        const int which = gated ? warp_index() / WARPS_A_GROUP % 2 : (group >= args.ends[0]) + (group >= args.ends[1]);
        int group_within = gated || which == 0 ? group : group - args.ends[which - 1];
        if (!STAGED && args.routes) {
            // Which weights to read is itself an input.
            await_inputs();
            const ExpertTile tile = args.routes[blockIdx.x];
            if (tile.rows == 0) return;
            end_row = first_row() + tile.rows;
            group_within += tile.expert * args.ends[2];
        }
        if (args.finish == FINISH_ADD && part == 0) prefetch(args.next_norm + group * GROUP, GROUP * sizeof(float));
        if (STAGED || !args.wanted || args.wanted[group]) {
            const Matrix& matrix = args.matrices[which];
            with_format(matrix.kind, [&](auto chunk) { accumulate<decltype(chunk)>(matrix, group_within, part); });
        }
        if (args.upcoming_bytes > 0 && warp_index() == warp_count() - 1) {
            prefetch(args.upcoming + (blockIdx.y * splits() + split()) * args.upcoming_bytes, args.upcoming_bytes);
        }
        await_inputs();
#pragma unroll 1
        for (int round = 0; round < PANELS / ROUND_PANELS; round++) {
            if (STAGED) sync_block();
            share_sums(round);
            sync_block();
            finish(round);
        }
    }
};
