// Penalties, the mask and the top k. Each block finds the best of its tokens, and the host merges those few.
#pragma once

constexpr int SELECT_THREADS = 256;
constexpr int THREAD_TOKENS = 16;

struct alignas(8) Candidate {
    unsigned token;
    float logit;
};

struct SelectArgs {
    const PickRecord* picks;
    // For each pick, its mask, then a mask of its penalized tokens.
    const unsigned* masks;
    const float* logits;
    // By [rank][pick][block], so that a small k fills only the beginning.
    Candidate* candidates;
    int mask_words, logits_across;
};

// A token's standing: the greater is the better. A key of zero is no token.
struct alignas(8) Standing {
    unsigned key, inverted_token;

    static DEVICE unsigned key_of(float logit) {
        const unsigned bits = __float_as_uint(logit == 0 ? 0 : logit);
        return fabsf(logit) < INFINITY ? (bits >> 31 ? ~bits : bits | 1u << 31) : 0;
    }

    // No token comes out as a NaN.
    DEVICE Candidate candidate() const { return {~inverted_token, __uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key)}; }

    DEVICE Standing best_of_warp() const {
        const unsigned best = warp_max(key);
        return {best, warp_max(key == best ? inverted_token : 0)};
    }
};

KERNEL(select_best, SelectArgs, SELECT_THREADS, 1) {
    constexpr int WARPS = SELECT_THREADS / WARP;
    release_next_kernel();
    const PickRecord pick = args.picks[blockIdx.y];
    const unsigned* mask = args.masks + blockIdx.y * 2 * args.mask_words;
    const int first_token = blockIdx.x * SELECT_THREADS * THREAD_TOKENS + threadIdx.x;
    unsigned allowed = 0, penalized = 0;
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        const int word = (first_token + i * SELECT_THREADS) / 32;
        if (word >= args.mask_words) continue;
        allowed |= (mask[word] >> lane_index() & 1) << i;
        penalized |= (mask[args.mask_words + word] >> lane_index() & 1) << i;
    }

    await_inputs();
    float logits[THREAD_TOKENS];
    unsigned keys[THREAD_TOKENS];
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        logits[i] =
            allowed >> i & 1 ? args.logits[blockIdx.y * args.logits_across + first_token + i * SELECT_THREADS] : NAN;
    }
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        float logit = logits[i];
        if (penalized >> i & 1) {
            logit = (logit > 0 ? logit / pick.repeat : __fmul_rn(logit, pick.repeat)) - pick.presence;
        }
        keys[i] = Standing::key_of(logit);
    }

    // The warps' bests alternate between two places, so that a round needs one barrier.
    auto& bests = *reinterpret_cast<Standing(*)[2][WARPS]>(shared_memory());
    Standing warp_best = {}, winner = {};
#pragma unroll 1
    for (int rank = 0; rank < pick.k; rank++) {
        if (winner.inverted_token == warp_best.inverted_token) {
            Standing mine = {};
#pragma unroll
            for (int i = 0; i < THREAD_TOKENS; i++) {
                const unsigned inverted_token = ~unsigned(first_token + i * SELECT_THREADS);
                if (inverted_token == winner.inverted_token) keys[i] = 0;
                if (keys[i] > mine.key) mine = {keys[i], inverted_token};
            }
            warp_best = mine.best_of_warp();
        }
        if (lane_index() == 0) bests[rank % 2][warp_index()] = warp_best;
        sync_block();
        winner = bests[rank % 2][lane_index() % WARPS].best_of_warp();
        if (threadIdx.x == 0) {
            args.candidates[(rank * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = winner.candidate();
        }
    }
}
