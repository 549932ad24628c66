// Causal attention on the tensor cores, with a running softmax in place of a score matrix.
//
// A block takes one KV head, one tile of rows with all their queries for that head, and one split of the positions.
// Each warp has 16 queries; where there are warps to spare, they divide the positions. Warps merge in shared memory,
// and the last split to finish merges the splits. In a prompt every warp needs the same positions, so the block stages
// them in shared memory, and turns a cache of bytes into halves once.
//
// The wide kernel takes heads of up to two strips, gates, and RoPE on part of a head. The sums of both strips would not
// fit in registers, so each has a block of its own, and both compute the scores. A query takes the room of two partials.
#pragma once

constexpr int WARP_QUERIES = 16;
constexpr int WARP_POSITIONS = 16;
// How many rounds of positions ahead a warp asks the L2 cache for.
constexpr int PREFETCH_ROUNDS = 2;

// A query's attention over some positions. In shared memory it first holds the query itself.
struct alignas(16) Partial {
    Half values[STRIP];
    // The base-2 logarithm of the softmax's denominator.
    float log_weight;
};

struct AttentionArgs {
    Heads heads;
    Activations next;
    const TileRecord* tiles;
    // Null, or for the wide kernel the rows whose sigmoid multiplies the results.
    const float* gates;
    // By [tile][KV head and strip][split][query].
    Partial* partials;
    // By [tile][KV head and strip]: the splits that have finished. Zero between launches.
    unsigned* arrivals;
    // Set when every sequence is one tile, so that no other block reads the rows that a block would store.
    int stores_cache;
    // The fewest positions worth a split.
    int min_span;
    // Whether a block whose warps all need the same positions stages them.
    int stages, unused;
};

// Lower than any score, but finite, so that differences from it are never NaN.
constexpr float NO_SCORE = -1e30f;

// Sixteen positions of the cache, of which `present` exist. Each call gives eight halves of one, from `at` on.
template <bool BYTES> struct Cached {
    const Heads& heads;
    const Half* keys;
    int first_value, present;

    // A slot past the end may hold NaN, which a weight of zero would not cancel, so the last one stands in.
    DEVICE uint4 load(const Half* from, int position, int at) const {
        return at < heads.width ? heads.load<BYTES>(from, min(position, present - 1) * heads.width + at) : uint4{};
    }

    DEVICE uint4 key(int position, int at) const { return load(keys, position, at); }
    // It counts from the start of the block's strip.
    DEVICE uint4 value(int position, int at) const {
        return load(keys + heads.span(BLOCK_POSITIONS), position, first_value + at);
    }
};

// The same in shared memory. The padding gives the lanes that read together different banks.
template <int STRIPS> struct Staged {
    uint4 keys[WARP_POSITIONS][STRIPS * STRIP / 8 + 4], values[WARP_POSITIONS][STRIP / 8 + 1];

    DEVICE uint4 key(int position, int at) const { return keys[position][at / 8]; }
    DEVICE uint4 value(int position, int at) const { return values[position][at / 8]; }
};

// One warp's running softmax. Index 0 is query g and index 1 is query g + 8.
template <int STRIPS> struct Softmax {
    static constexpr int KEY_PIECES = STRIPS * STRIP / 32;

    // [64 values][i]: column n of the result is value 8n + i of those 64.
    float4 outputs[STRIP / 64][8] = {};
    float highest[2] = {NO_SCORE, NO_SCORE}, weight[2] = {};

    // Takes in 16 positions, `Cached` or `Staged`, of which each query may see the first `visible`.
    template <class Source>
    DEVICE void add(const uint4 (&queries)[2][KEY_PIECES], const Source& source, const int (&visible)[2]) {
        const int g = lane_index() / 4, t = lane_index() % 4;
        uint4 k[2][KEY_PIECES], v[STRIP / 64][4];
#pragma unroll
        for (int c = 0; c < KEY_PIECES; c++) {
            k[0][c] = source.key(g, 32 * c + 8 * t), k[1][c] = source.key(8 + g, 32 * c + 8 * t);
        }
        const auto load_values = [&] {
#pragma unroll
            for (int c = 0; c < STRIP / 64; c++) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    v[c][i] = source.value(i / 2 * 8 + 2 * t + i % 2, 64 * c + 8 * g);
                }
            }
        };
        // Wide keys leave no registers for the values until they are used up.
        if (STRIPS == 1) load_values();

        float4 scores[2] = {};
#pragma unroll
        for (int c = 0; c < KEY_PIECES; c++) {
            const uint4 top = queries[0][c], bottom = queries[1][c];
#pragma unroll
            for (int n = 0; n < 2; n++) {
                scores[n] = mma_halves({top.x, bottom.x, top.y, bottom.y}, {k[n][c].x, k[n][c].y}, scores[n]);
                scores[n] = mma_halves({top.z, bottom.z, top.w, bottom.w}, {k[n][c].z, k[n][c].w}, scores[n]);
            }
        }
        if (STRIPS > 1) load_values();

        float decay[2];
        const uint2 top = weigh(0, {scores[0].x, scores[0].y, scores[1].x, scores[1].y}, visible[0], decay[0]);
        const uint2 bottom = weigh(1, {scores[0].z, scores[0].w, scores[1].z, scores[1].w}, visible[1], decay[1]);
        if (warp_any(decay[0] != 1 || decay[1] != 1)) {
#pragma unroll
            for (int i = 0; i < STRIP / 8; i++) {
                outputs[i / 8][i % 8] = outputs[i / 8][i % 8] * by_row(decay[0], decay[1]);
            }
        }
#pragma unroll
        for (int i = 0; i < STRIP / 8; i++) {
            const auto word = [&](int position) { return (&v[i / 8][position].x)[i % 8 / 2]; };
            const int halves = i % 2 ? 0x7632 : 0x5410;
            const uint2 column = {__byte_perm(word(0), word(1), halves), __byte_perm(word(2), word(3), halves)};
            outputs[i / 8][i % 8] = mma_halves({top.x, bottom.x, top.y, bottom.y}, column, outputs[i / 8][i % 8]);
        }
    }

    // Turns a query's scores at positions 2t, 2t + 1, 2t + 8 and 2t + 9 into weights. Earlier ones shrink by `decay`.
    DEVICE uint2 weigh(int query, float4 s, int visible, float& decay) {
        visible -= lane_index() % 4 * 2;
        s = {visible > 0 ? s.x : -INFINITY, visible > 1 ? s.y : -INFINITY, visible > 8 ? s.z : -INFINITY,
             visible > 9 ? s.w : -INFINITY};
        const float top = fmaxf(highest[query], max_of_lanes<4>(fmaxf(fmaxf(s.x, s.y), fmaxf(s.z, s.w))));
        const float4 w = {fast_exp2(s.x - top), fast_exp2(s.y - top), fast_exp2(s.z - top), fast_exp2(s.w - top)};
        decay = fast_exp2(highest[query] - top);
        highest[query] = top;
        weight[query] = weight[query] * decay + total(w);
        return {pack_halves(w.x, w.y), pack_halves(w.z, w.w)};
    }

    DEVICE void store(Partial* partials) const {
        const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll
        for (int query = 0; query < 2; query++) {
            Partial& to = partials[g + 8 * query];
            const float sum = fmaxf(sum_of_lanes<4>(weight[query]), 1e-30f), share = __fdividef(1, sum);
            if (t == 0) to.log_weight = highest[query] + __log2f(sum);
#pragma unroll
            for (int i = 0; i < STRIP / 32; i++) {
                const auto pair = [&](int at) {
                    const auto value = [&](int j) { return (&outputs[i / 2][j].x)[2 * query + i % 2] * share; };
                    return pack_halves(value(at), value(at + 1));
                };
                *reinterpret_cast<uint4*>(to.values + i / 2 * 64 + 16 * t + i % 2 * 8) = {pair(0), pair(2), pair(4),
                                                                                          pair(6)};
            }
        }
    }
};

// A warp merges `count` partials that lie `stride` apart. Each lane gets four values.
DEVICE float4 merge(const Partial* partials, int count, int stride, float& log_weight) {
    constexpr int AT_ONCE = 8;
    float highest = NO_SCORE, weight = 0;
    float4 sum = {};
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
        uint2 values[AT_ONCE] = {};
        float log_weights[AT_ONCE], top = highest;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const Partial& partial = partials[min(first + i, count - 1) * stride];
            values[i] = reinterpret_cast<const uint2*>(partial.values)[lane_index()];
            log_weights[i] = first + i < count ? partial.log_weight : -INFINITY;
            top = fmaxf(top, log_weights[i]);
        }
        const float decay = fast_exp2(highest - top);
        sum = sum * decay, weight *= decay, highest = top;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const float w = fast_exp2(log_weights[i] - top);
            const float2 low = unpack_halves(values[i].x), high = unpack_halves(values[i].y);
            sum = sum + float4{low.x, low.y, high.x, high.y} * w, weight += w;
        }
    }
    log_weight = highest + __log2f(weight);
    return sum * __fdividef(1, weight);
}

template <int STRIPS, bool BYTES> struct Attention {
    static constexpr bool WIDE = STRIPS > 1;
    static constexpr int KEY_PIECES = Softmax<STRIPS>::KEY_PIECES;

    const AttentionArgs& args;
    const Heads& heads = args.heads;
    const int strips = WIDE ? div_ceil(heads.width, STRIP) : 1;
    const int kv_head = blockIdx.x / strips, first_value = blockIdx.x % strips * STRIP;
    // Later tiles see more positions, so they go first.
    const int split = blockIdx.y, tile_index = gridDim.z - 1 - blockIdx.z;
    const TileRecord tile = args.tiles[tile_index];
    void* const* table = reinterpret_cast<void* const*>(heads.step) + tile.table / 2;
    const int group = heads.heads / heads.kv_heads, queries = tile.rows * group;
    const int length = tile.first_position + tile.rows;
    const int span = max(args.min_span, div_ceil(length, gridDim.y* BLOCK_POSITIONS) * BLOCK_POSITIONS);
    const int begin = split * span, end = min(begin + span, length), splits = div_ceil(length, span);
    const int query_warps = max(div_ceil(queries, WARP_QUERIES), 1), position_warps = warp_count() / query_warps;
    const int first_query = warp_index() % query_warps * WARP_QUERIES, position_part = warp_index() / query_warps;
    Partial* const shared = reinterpret_cast<Partial*>(shared_memory());

    DEVICE Half* query_at(int query) const { return reinterpret_cast<Half*>(shared + query * strips); }

    DEVICE const Half* keys_at(int position) const {
        return heads.keys(table[position / BLOCK_POSITIONS], kv_head, position);
    }

    DEVICE Cached<BYTES> cached(int position) const { return {heads, keys_at(position), first_value, end - position}; }

    DEVICE void request(int position) const {
        if (position >= end || first_query > 0) return;
        prefetch(keys_at(position), heads.span(WARP_POSITIONS) * sizeof(Half));
        prefetch(keys_at(position) + heads.span(BLOCK_POSITIONS), heads.span(WARP_POSITIONS) * sizeof(Half));
    }

    // Puts the queries in shared memory, and if need be this split's new keys and values in the cache.
    DEVICE void prepare() const {
        const int items = queries + (args.stores_cache ? 2 * tile.rows : 0);
#pragma unroll 1
        for (int first = warp_index() * (WARP / HEAD_LANES); first < items; first += blockDim.x / HEAD_LANES) {
            const int item = first + lane_index() / HEAD_LANES;
            int row = item / group, head = kv_head * group + item % group;
            Half* to = item < queries ? query_at(item) : nullptr;
            if (item >= queries) {
                const bool value = (item - queries) % 2;
                row = (item - queries) / 2, head = heads.heads + value * heads.kv_heads + kv_head;
                const int position = tile.first_position + row;
                if (item < items && position >= begin && position < end) {
                    to = heads.slot(tile.first_row + row, kv_head, value);
                }
            }
            await_inputs();
            heads.prepare<STRIPS>(tile.first_row + row, head, to);
        }
        await_inputs();
    }

    // Leaves this warp's partials in shared memory, over the queries.
    DEVICE void attend() const {
        const int g = lane_index() / 4, t = lane_index() % 4;
        uint4 mine[2][KEY_PIECES];
        int limits[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int query = min(first_query + g + 8 * i, queries - 1);
            limits[i] = tile.first_position + query / group + 1;
#pragma unroll
            for (int c = 0; c < KEY_PIECES; c++) {
                mine[i][c] = 32 * c < heads.width ? reinterpret_cast<uint4*>(query_at(query))[4 * c + t] : uint4{};
            }
        }
        sync_block();
        const bool is_spare = position_part >= position_warps;

        const int stop = min(end, tile.first_position + (first_query + WARP_QUERIES - 1) / group + 1);
        Softmax<STRIPS> softmax;
        if (args.stages && position_warps == 1) {
            stage_each([&](const Staged<STRIPS>& staged, int position) {
                if (position < stop && !is_spare) softmax.add(mine, staged, {limits[0] - position, limits[1] - position});
            });
        } else if (!is_spare) {
            const int stride = position_warps * WARP_POSITIONS;
#pragma unroll 1
            for (int position = begin + position_part * WARP_POSITIONS; position < stop; position += stride) {
                softmax.add(mine, cached(position), {limits[0] - position, limits[1] - position});
                request(position + PREFETCH_ROUNDS * stride);
            }
        }
        if (!is_spare) softmax.store(shared + warp_index() * WARP_QUERIES);
    }

    // Calls `use` with each 16 positions of the split, which the block's 256 threads have put in shared memory. There
    // are two places by turns, and a thread holds its part of the next positions meanwhile.
    template <class Use> DEVICE void stage_each(Use use) const {
        static_assert(2 * sizeof(Staged<STRIPS>) <= 8 * WARP_QUERIES * sizeof(Partial));
        const int row = threadIdx.x / 16, piece = threadIdx.x % 16;
        uint4 keys[STRIPS], value;
        const auto fetch = [&](int position) {
            const Cached<BYTES> source = cached(position);
#pragma unroll
            for (int i = 0; i < STRIPS; i++) keys[i] = source.key(row, i * STRIP + 8 * piece);
            value = source.value(row, 8 * piece);
        };
        // Wide heads have no registers to hold anything meanwhile.
        if (!WIDE) fetch(begin);
#pragma unroll 1
        for (int position = begin; position < end; position += WARP_POSITIONS) {
            Staged<STRIPS>& staged = reinterpret_cast<Staged<STRIPS>*>(shared)[position / WARP_POSITIONS % 2];
            if (WIDE) fetch(position);
#pragma unroll
            for (int i = 0; i < STRIPS; i++) staged.keys[row][i * STRIP / 8 + piece] = keys[i];
            staged.values[row][piece] = value;
            sync_block();
            if (!WIDE && position + WARP_POSITIONS < end) fetch(position + WARP_POSITIONS);
            request(position + PREFETCH_ROUNDS * WARP_POSITIONS);
            use(staged, position);
        }
        sync_block();
    }

    DEVICE void store_output(int query, float4 values) const {
        const int row = tile.first_row + query / group, within = first_value + 4 * lane_index();
        const int column = (kv_head * group + query % group) * heads.width + within;
        if (WIDE && args.gates && within < heads.width) {
            values = values * sigmoid(*reinterpret_cast<const float4*>(args.gates + row * args.next.width + column));
        }
        store_quantized(args.next, row, column, values, 0, within < heads.width);
    }

    DEVICE void run() const {
        release_next_kernel();
        if (begin >= length) return;
#pragma unroll 1
        for (int round = 0; round < PREFETCH_ROUNDS; round++) {
            request(begin + (round * position_warps + position_part) * WARP_POSITIONS);
        }
        if (heads.query_norm && warp_index() < 2) {
            prefetch(warp_index() ? heads.key_norm : heads.query_norm, heads.width * sizeof(float));
        }
        prepare();
        sync_block();
        attend();
        sync_block();

        const int room = warp_count() * WARP_QUERIES;
        Partial* partials = args.partials + (tile_index * gridDim.x + blockIdx.x) * gridDim.y * room;
        float log_weight;
#pragma unroll 1
        for (int query = warp_index(); query < queries; query += warp_count()) {
            const float4 v = merge(shared + query, position_warps, query_warps * WARP_QUERIES, log_weight);
            if (splits == 1) {
                store_output(query, v);
                continue;
            }
            Partial& to = partials[split * room + query];
            reinterpret_cast<uint2*>(to.values)[lane_index()] = {pack_halves(v.x, v.y), pack_halves(v.z, v.w)};
            if (lane_index() == 0) to.log_weight = log_weight;
        }
        if (splits == 1 || !is_last_block(args.arrivals + tile_index * gridDim.x + blockIdx.x, splits)) return;
#pragma unroll 1
        for (int query = warp_index(); query < queries; query += warp_count()) {
            store_output(query, merge(partials + query, splits, room, log_weight));
        }
    }
};

KERNEL(attend, AttentionArgs, 256, 1) { Attention<1, false>{args}.run(); }
KERNEL(attend_wide, AttentionArgs, 256, 1) { Attention<2, false>{args}.run(); }
KERNEL(attend_bytes, AttentionArgs, 256, 1) { Attention<1, true>{args}.run(); }
KERNEL(attend_wide_bytes, AttentionArgs, 256, 1) { Attention<2, true>{args}.run(); }
