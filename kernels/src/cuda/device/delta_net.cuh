// The gated delta net. Block (x, y) of `recur` and `remember` serves recurrence y of the step.
//
// A layer's part of a snapshot is each value head's matrix, in the order of `recur`'s threads, and then the channels of
// the last three tokens. Its part of an input is a token's channels, beta and alpha.
#pragma once

constexpr int HISTORY = 3;
// The tokens that `recur` prepares and finishes together.
constexpr int CHUNK_TOKENS = 16;
// Eight lanes cover 32 values of a head in each turn.
constexpr int MAX_TURNS = 4;

struct DeltaNetArgs {
    Activations next;
    const StepHeader* step;
    const RecurrenceRecord* recurrences;
    // For each row: its channels and gates; and its beta and alpha, each padded to whole groups.
    const float *qkv, *rates;
    // For each row, what `recur_slices` passes to `gate_heads`.
    float* results;
    const float *convolution, *decay, *alpha_bias, *head_norm;
    // The floats in a block before this layer's part.
    size_t snapshot_offset, input_offset;
    int key_heads, value_heads, width;
    float norm_eps;
};

// Where a run's tokens are. They count from its first replayed one, and those below zero are in its snapshot.
struct RunTokens {
    const DeltaNetArgs& args;
    const RecurrenceRecord run = args.recurrences[blockIdx.y];
    const SaveRecord* saves = reinterpret_cast<const SaveRecord*>(args.step) + run.lists / 4;
    const int channels = (2 * args.key_heads + args.value_heads) * args.width;

    // The replays, and then the records.
    DEVICE float* input(int index) const {
        void* const block = reinterpret_cast<void* const*>(saves + run.saves)[index];
        return static_cast<float*>(in_global_memory(block)) + args.input_offset;
    }

    DEVICE float* matrix(void* snapshot, int head) const {
        return static_cast<float*>(in_global_memory(snapshot)) + args.snapshot_offset + head * args.width * args.width;
    }

    DEVICE float* history(void* snapshot, int slot) const {
        return matrix(snapshot, args.value_heads) + slot * channels;
    }

    DEVICE int row_of(int token) const { return run.first_row + token - run.replays; }

    // Null for the zeros before a sequence.
    DEVICE const float* channels_of(int token) const {
        if (token < 0) return run.from ? history(run.from, token + HISTORY) : nullptr;
        return token < run.replays ? input(token) : args.qkv + row_of(token) * (channels + args.next.width);
    }

    // Beta and alpha.
    DEVICE float2 rates_of(int token, int head) const {
        const int apart = token < run.replays ? args.value_heads : div_ceil(args.value_heads, GROUP) * GROUP;
        const float* from = token < run.replays ? input(token) + channels : args.rates + row_of(token) * 2 * apart;
        return {from[head], from[apart + head]};
    }
};

// An octet normalizes and gates the results of one head of one row.
DEVICE void gate_head(const DeltaNetArgs& args, const float4* results, int row, int head, bool active) {
    const int member = threadIdx.x % 8, quads = args.width / 4;
    const int channels = (2 * args.key_heads + args.value_heads) * args.width;
    float squares = 0;
#pragma unroll 1
    for (int quad = member; quad < quads && active; quad += 8) squares += total(results[quad] * results[quad]);
    const float unit = rsqrtf(__fdividef(sum_of_lanes<8>(squares), args.width) + args.norm_eps);
#pragma unroll 1
    for (int quad = member; quad < quads; quad += 8) {
        float4 values = {};
        if (active) {
            const float4 gate = quad_at(args.qkv + row * (channels + args.next.width) + channels, head * quads + quad);
            values = results[quad] * unit * quad_at(args.head_norm, quad) * gate * sigmoid(gate);
        }
        store_quantized(args.next, row, 4 * (head * quads + quad), values, 0, active);
    }
}

// The convolution and the recurrence of value head blockIdx.x, on two threads for each of its values. The matrix stays
// in registers through all of a run's tokens: an octet of lanes has a `Value`, and each member an eighth of the keys.
// Only the recurrence takes the tokens in turn.
//
// With a float4, one block has the whole head, and gates it too. With a float, four blocks along z have a quarter each.
template <class Value> struct DeltaNet {
    static constexpr int SLICES = sizeof(float4) / sizeof(Value);
    enum { QUERY, KEY, VALUE };

    const DeltaNetArgs& args;
    const RunTokens tokens = {args};
    const int head = blockIdx.x, octet = threadIdx.x / 8, member = threadIdx.x % 8;
    const int quads = args.width / 4, turns = args.width / 32;
    // By token, how strongly it is written, and how much of the matrix it keeps.
    float2* const factors = reinterpret_cast<float2*>(shared_memory());
    // [turn][j] belongs to key 4 * (8 * turn + member) + j.
    Value state[MAX_TURNS][4] = {};
    // Which of the head's `Value`s the octet has.
    const int own = blockIdx.z * quads + octet;

    // A token's result takes the place of its value.
    DEVICE float4* part_of(int slot, int part) const {
        return reinterpret_cast<float4*>(factors + CHUNK_TOKENS) + (3 * slot + part) * quads;
    }

    DEVICE Value& value_of(int slot) const { return reinterpret_cast<Value*>(part_of(slot, VALUE))[own]; }

    static DEVICE float sum_of_octet(float v) { return sum_of_lanes<8>(v); }

    static DEVICE float4 sum_of_octet(float4 v) {
        return {sum_of_lanes<8>(v.x), sum_of_lanes<8>(v.y), sum_of_lanes<8>(v.z), sum_of_lanes<8>(v.w)};
    }

    // The fast logarithm has only an absolute bound on its error near 1, which a series avoids.
    static DEVICE float softplus(float x) {
        const float small = fast_exp(-fabsf(x)), series = small * (1 - small * (0.5f - small * (1.0f / 3)));
        return fmaxf(x, 0) + (small < 0.02f ? series : 0.69314718f * __log2f(1 + small));
    }

    // An octet convolves one part of one token.
    DEVICE void prepare(int start, int slot, int part, bool active) const {
        const int first = (part * args.key_heads + (part == VALUE ? head : head % args.key_heads)) * quads + member;
        float4 mixed[MAX_TURNS] = {};
#pragma unroll
        for (int tap = 0; tap <= HISTORY; tap++) {
            const float* from = active ? tokens.channels_of(start + slot + tap - HISTORY) : nullptr;
            const float* weights = args.convolution + tap * tokens.channels;
#pragma unroll
            for (int turn = 0; turn < MAX_TURNS; turn++) {
                const int quad = first + 8 * turn;
                if (!from || turn >= turns) continue;
                mixed[turn] = multiply_add(quad_at(from, quad), quad_at(weights, quad), mixed[turn]);
            }
        }
        float squares = 0;
#pragma unroll
        for (int turn = 0; turn < MAX_TURNS; turn++) {
            mixed[turn] = mixed[turn] * sigmoid(mixed[turn]);
            squares += total(mixed[turn] * mixed[turn]);
        }
        squares = sum_of_lanes<8>(squares) + args.norm_eps;
        const float scale = part == VALUE ? 1 : rsqrtf(part == QUERY ? squares * args.width : squares);
#pragma unroll
        for (int turn = 0; turn < MAX_TURNS; turn++) {
            if (active && turn < turns) part_of(slot, part)[8 * turn + member] = mixed[turn] * scale;
        }
        if (active && part == VALUE && member == 0) {
            const float2 raw = tokens.rates_of(start + slot, head);
            factors[slot] = {sigmoid(raw.x), fast_exp(args.decay[head] * softplus(raw.y + args.alpha_bias[head]))};
        }
    }

    // This thread's share of the matrix times a key or a query.
    DEVICE Value times(const float4 (&vector)[MAX_TURNS]) const {
        Value sum = {};
#pragma unroll
        for (int i = 0; i < 4 * MAX_TURNS; i++) sum = sum + state[i / 4][i % 4] * (&vector[i / 4].x)[i % 4];
        return sum;
    }

    // Only an octet's first member touches its value, so tokens need no barrier between them.
    DEVICE void fold(int slot) {
        float4 key[MAX_TURNS] = {}, query[MAX_TURNS] = {};
        Value value = {};
#pragma unroll
        for (int turn = 0; turn < MAX_TURNS; turn++) {
            if (turn >= turns) continue;
            key[turn] = part_of(slot, KEY)[8 * turn + member], query[turn] = part_of(slot, QUERY)[8 * turn + member];
        }
        if (member == 0) value = value_of(slot);
        const float2 factor = factors[slot];
        const Value change = sum_of_octet(value + times(key) * -factor.y) * factor.x;
#pragma unroll
        for (int i = 0; i < 4 * MAX_TURNS; i++) {
            state[i / 4][i % 4] = state[i / 4][i % 4] * factor.y + change * (&key[i / 4].x)[i % 4];
        }
        const Value result = sum_of_octet(times(query));
        if (member == 0) value_of(slot) = result;
    }

    // An octet gates one token's results, or passes on this block's slice of them.
    DEVICE void finish(int slot, int token, bool active) const {
        if (SLICES == 1) return gate_head(args, part_of(slot, VALUE), tokens.row_of(token), head, active);
        float4* to = reinterpret_cast<float4*>(args.results) + (tokens.row_of(token) * args.value_heads + head) * quads;
        const int quad = blockIdx.z * quads / SLICES + member;
        if (active && member < quads / SLICES) to[quad] = part_of(slot, VALUE)[quad];
    }

    // Calls `use` with each `Value` of the matrix that this thread has, and with its place in a snapshot.
    template <class Use> DEVICE void with_matrix(void* snapshot, Use use) {
        Value* stored = reinterpret_cast<Value*>(tokens.matrix(snapshot, head));
        stored += (own / SLICES * 8 + member) * SLICES + own % SLICES;
#pragma unroll
        for (int i = 0; i < 4 * MAX_TURNS; i++) {
            if (i / 4 < turns) use(state[i / 4][i % 4], stored[i * blockDim.x * SLICES]);
        }
    }

    DEVICE void run() {
        const RecurrenceRecord& run = tokens.run;
        await_inputs();
        if (run.from) with_matrix(run.from, [](Value& held, Value& stored) { held = stored; });
        int save = 0, saves_after = run.saves > 0 ? tokens.saves[0].tokens : 0;
#pragma unroll 1
        for (int start = 0; start < run.replays + run.rows; start += CHUNK_TOKENS) {
            const int count = min(CHUNK_TOKENS, run.replays + run.rows - start);
            // A block has as many octets as a head has quads, and the four of a warp must stay together.
#pragma unroll 1
            for (int item = octet; item - octet % 4 < 3 * count; item += quads) {
                prepare(start, item / 3, item % 3, item < 3 * count);
            }
            sync_block();
#pragma unroll 1
            for (int slot = 0; slot < count; slot++) {
                fold(slot);
                if (start + slot + 1 != saves_after) continue;
                with_matrix(tokens.saves[save].block, [](Value& held, Value& stored) { stored = held; });
                saves_after = ++save < run.saves ? tokens.saves[save].tokens : 0;
            }
            sync_block();
#pragma unroll 1
            for (int slot = octet; slot - octet % 4 < count; slot += quads) {
                finish(slot, start + slot, slot < count && start + slot >= run.replays);
            }
            sync_block();
        }
    }
};

KERNEL(recur, DeltaNetArgs, 256, 1) {
    release_next_kernel();
    if (int(blockIdx.y) < args.step->recurrences) DeltaNet<float4>{args}.run();
}

KERNEL(recur_slices, DeltaNetArgs, 256, 1) {
    release_next_kernel();
    if (int(blockIdx.y) < args.step->recurrences) DeltaNet<float>{args}.run();
}

// Follows `recur_slices`. An octet has head blockIdx.x of one row.
KERNEL(gate_heads, DeltaNetArgs, 128, 1) {
    release_next_kernel();
    const int row = (blockIdx.y * blockDim.x + threadIdx.x) / 8, head = blockIdx.x;
    const float* results = args.results + (row * args.value_heads + head) * args.width;
    await_inputs();
    gate_head(args, reinterpret_cast<const float4*>(results), row, head, row < args.step->rows);
}

// Stores what later steps need of the inputs: the last channels in each snapshot, and the records. A thread has four
// channels. `recur` cannot do this, since several of its blocks read the channels of one key head from a snapshot that
// may be overwritten.
KERNEL(remember, DeltaNetArgs, 128, 1) {
    release_next_kernel();
    if (int(blockIdx.y) >= args.step->recurrences) return;
    const RunTokens tokens = {args};
    const RecurrenceRecord& run = tokens.run;
    const int quad = blockIdx.x * blockDim.x + threadIdx.x;
    await_inputs();
    if (4 * quad >= tokens.channels) return;
    const auto copy = [&](float* to, int token) {
        const float* from = tokens.channels_of(token);
        reinterpret_cast<float4*>(to)[quad] = from ? quad_at(from, quad) : float4{};
    };
    // In a snapshot that is overwritten, channels move only to earlier slots.
#pragma unroll 1
    for (int i = 0; i < run.saves * HISTORY; i++) {
        const SaveRecord save = tokens.saves[i / HISTORY];
        copy(tokens.history(save.block, i % HISTORY), save.tokens - HISTORY + i % HISTORY);
    }
#pragma unroll 1
    for (int record = 0; record < run.records; record++) {
        const int token = run.replays + run.rows - run.records + record;
        float* to = tokens.input(run.replays + record);
        copy(to, token);
        if (quad >= args.value_heads) continue;
        const float2 raw = tokens.rates_of(token, quad);
        to[tokens.channels + quad] = raw.x, to[tokens.channels + args.value_heads + quad] = raw.y;
    }
}
