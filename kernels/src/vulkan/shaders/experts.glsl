// What the kernels around the products of experts share. They pass over a bucket's padding, which reads no expert.

const uint MAX_EXPERTS = 1024, MAX_USED = 16;

layout(push_constant, std430) uniform Parameters {
    Address step_words, hidden;
    // By place, the results of the routed experts; and by row, those of the shared one.
    Address results, shared_results;
    // What the kernel emits, and the weights of its norm.
    Address operand, norm;
    // Rows of f32. Without a shared expert, they are the same.
    Address router, shared_router;
    // The sections of a Grouping.
    Address logits, choices, places, tiles;
    Address arrivals;
    uint width, experts, used, tile_rows, tile_count;
    float epsilon;
};

bool has_shared() {
    return shared_router != router;
}

uint step_rows() {
    return Words(step_words).at[0];
}

// Entry `experts` is the shared expert's logit, and the next is the norm's factor.
FreshFloats logits_of(uint row) {
    return FreshFloats(advance(logits, row * (experts + 2) * 4));
}
