// What the kernels of a vision tower share. `gpu/tower.rs` says what each does with these.

layout(push_constant, std430) uniform Parameters {
    Address from, to, weights, bias;
    uint rows, columns, depth, from_stride, to_stride, from_step, to_step, weight_step, finish;
    float factor;
};

const uint ADD = 1, TANH_GELU = 2, EXACT_GELU = 3, WITHOUT_BIAS = 4;
const uint TILE = 64;

// Four inputs of a row of the workgroup's tile. Rows past the last repeat it.
vec4 input_quad(uint row, uint column) {
    row = min(gl_WorkGroupID.x * TILE + row, rows - 1);
    return Floats4(from).at[(gl_WorkGroupID.z * from_step + row * from_stride + column) / 4];
}

// Eight weights, likewise.
uvec4 weight_piece(uint row, uint column) {
    row = min(gl_WorkGroupID.y * TILE + row, columns - 1);
    return Words4(weights).at[(gl_WorkGroupID.z * weight_step + row * depth + column) / 8];
}

// Abramowitz and Stegun's 7.1.26.
vec4 erf(vec4 x) {
    vec4 t = 1 / (1 + 0.3275911 * abs(x));
    vec4 series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return sign(x) * (1 - series * exp(-x * x));
}

// Stores four sums of the workgroup's tile.
void store_sums(uint row, uint column, vec4 sums) {
    row += gl_WorkGroupID.x * TILE;
    column += gl_WorkGroupID.y * TILE;
    if (row >= rows || column >= columns) return;
    uint at = (gl_WorkGroupID.z * to_step + row * to_stride + column) / 4;
    if (finish != WITHOUT_BIAS) sums += Floats4(bias).at[column / 4];
    if (finish == ADD) sums += OutFloats4(to).at[at];
    if (finish == TANH_GELU) sums *= sigmoid(1.5957691216 * sums * (1 + 0.044715 * sums * sums));
    if (finish == EXACT_GELU) sums *= 0.5 + 0.5 * erf(0.70710678119 * sums);
    OutFloats4(to).at[at] = sums;
}
