#version 460
// Workgroup (x, y) keeps the best k of THREADS * EACH entries of pick y. The first round reads logits, and applies the
// penalties and the mask. Later rounds read the candidates that the round before kept.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(constant_id = 2) const bool FIRST = true;
layout(constant_id = 3) const uint EACH = 16;
// The candidates that a workgroup writes, padding included. At most THREADS.
layout(constant_id = 4) const uint KEPT = 64;

layout(push_constant, std430) uniform Parameters {
    // The records and the masks of a PickLayout.
    Address picks, masks;
    Address source, kept;
    // The entries of each pick.
    uint entries;
    uint mask_words;
};

// A candidate is its token and the bits of its logit.
const uvec2 NONE = uvec2(0xffffffffu, 0xff800000u);

shared uvec2 leaders[THREADS], survivors[KEPT * EACH], bar;
shared uint survivor_count;

bool is_finite(uint bits) {
    return (bits & 0x7f800000u) != 0x7f800000u;
}

// Compares as integers, because a device need not keep infinities. Both zeros are equal.
int rank_key(uint bits) {
    int size = int(bits & 0x7fffffffu);
    return int(bits) < 0 ? -size : size;
}

bool beats(uvec2 a, uvec2 b) {
    return rank_key(a.y) > rank_key(b.y) || (rank_key(a.y) == rank_key(b.y) && a.x < b.x);
}

uvec2 entry(uint pick, uint index, vec2 penalties) {
    uint at = min(index, entries - 1);
    if (!FIRST) return index < entries ? OutWords2(source).at[pick * entries + at] : NONE;
    uint word = 2 * pick * mask_words + at / 32, bits = Words(source).at[pick * entries + at];
    bool allowed = (Words(masks).at[word] >> at % 32 & 1) != 0;
    bool penalized = (Words(masks).at[word + mask_words] >> at % 32 & 1) != 0;
    float logit = uintBitsToFloat(bits);
    precise float lowered = (logit > 0 ? logit / penalties.x : logit * penalties.x) - penalties.y;
    uint result = penalized ? floatBitsToUint(lowered) : bits;
    return index < entries && allowed && is_finite(bits) && is_finite(result) ? uvec2(index, result) : NONE;
}

void main() {
    uint pick = gl_WorkGroupID.y, thread = thread_index();
    uvec4 record = Words4(picks).at[pick];
    uint k = record.y;
    if (k == 0) return;

    uvec2 mine[EACH], leader = NONE;
    [[unroll]] for (uint i = 0; i < EACH; i++) {
        mine[i] = entry(pick, (gl_WorkGroupID.x * EACH + i) * THREADS + thread, uintBitsToFloat(record.zw));
        if (beats(mine[i], leader)) leader = mine[i];
    }
    leaders[thread] = leader;
    if (thread == 0) bar = NONE, survivor_count = 0;
    barrier();

    // Nothing below the k-th best leader can be among the best k, and at most k threads have anything as good.
    if (leader != NONE) {
        uint rank = 0;
        for (uint other = 0; other < THREADS; other++) rank += uint(beats(leaders[other], leader));
        if (rank == k - 1) bar = leader;
    }
    barrier();
    [[unroll]] for (uint i = 0; i < EACH; i++) {
        if (mine[i] != NONE && !beats(bar, mine[i])) survivors[atomicAdd(survivor_count, 1)] = mine[i];
    }
    barrier();

    OutWords2 best = OutWords2(advance(kept, (pick * gl_NumWorkGroups.x + gl_WorkGroupID.x) * KEPT * 8));
    uint count = survivor_count;
    for (uint i = thread; i < count; i += THREADS) {
        uint rank = 0;
        for (uint other = 0; other < count; other++) rank += uint(beats(survivors[other], survivors[i]));
        if (rank < k) best.at[rank] = survivors[i];
    }
    if (thread >= min(k, count) && thread < KEPT) best.at[thread] = NONE;
}
