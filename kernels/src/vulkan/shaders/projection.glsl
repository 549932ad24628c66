// What the two products share: their parameters, and which weights make which outputs.

// PROJECT: floats = [first; second; third] * input
// GATE:    operand = silu(first * input) * (second * input)
// ADD:     floats += first * input. The integer product also stores floats * norm as the next operand.
const uint PROJECT = 0, GATE = 1, ADD = 2;
layout(constant_id = 5) const uint MODE = PROJECT;
// Whether each matrix is those of many experts, one below the other, and workgroup x takes tile x of a Grouping.
layout(constant_id = 11) const bool ROUTED = false;

layout(push_constant, std430) uniform Parameters {
    Address first, second, third;
    Address source, floats, operand, norm;
    // Under `skips`, a bit for each output: tiles with none set may be skipped.
    Address wanted;
    // Under ROUTED, [expert, rows] for each tile of the input.
    Address routes;
    // For an integer product with splits: their sums by [split][row][output], and a counter for each tile.
    Address split_sums, arrivals;
    uint first_kind, second_kind, third_kind;
    // The output tiles where the second and third matrices begin.
    uint second_at, third_at;
    uint blocks;
    // Outputs, a multiple of 32.
    uint width;
    float epsilon;
    uint skips;
};

bool has_no_rows() {
    return ROUTED && Words(routes).at[2 * gl_WorkGroupID.x + 1] == 0;
}

// The weights behind an output tile. `up` chooses between the two matrices of GATE.
Address locate(uint tile, bool up, out uint kind) {
    Address matrix = first;
    kind = first_kind;
    if (MODE == PROJECT && tile >= third_at) {
        matrix = third, kind = third_kind, tile -= third_at;
    } else if (MODE == PROJECT ? tile >= second_at : MODE == GATE && up) {
        matrix = second, kind = second_kind, tile -= MODE == PROJECT ? second_at : 0;
    }
    if (ROUTED) tile += Words(routes).at[2 * gl_WorkGroupID.x] * (width / 32);
    return advance(matrix, tile * tile_bytes(kind, blocks));
}

float swiglu(float gate, float up) {
    return gate / (1.0 + exp(min(-gate, 80.0))) * up;
}
