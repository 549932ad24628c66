// Activations as the input of a product. The kernel that computes them also puts them in this form.
//
// For cooperative matrices they are rows of f16 (see pack_halves), already normalized, and divided by HEADROOM.
//
// Otherwise they are records, [row / TOKENS][block of 32 columns][row % TOKENS], of RECORD times 16 bytes:
//   0, 1     the values as int8
//   2        their scale, their sum after rounding, and the sum of the squares of the residual stream's block
//   3 to 10  the values as f32, if the model has F16 matrices
// A norm's weights are applied before rounding. Its division by the root mean square is left to the product, which
// meets every block of a row anyway, so the norm needs no dispatch.

// The rows that a product takes together, or 0 for cooperative matrices.
layout(constant_id = 2) const uint TOKENS = 1;
layout(constant_id = 3) const uint RECORD = 3;

Address record_of(Address operand, uint blocks, uint row, uint block) {
    uint tokens = max(TOKENS, 1);
    return advance(operand, ((row / tokens * blocks + block) * tokens + row % tokens) * RECORD * 16);
}

// Stores columns 4 * quad onward of a row that is `width` wide. An octet stores one block.
void emit(Address operand, uint width, uint row, uint quad, vec4 values, float squares) {
    if (TOKENS == 0) {
        OutWords2(operand).at[row * (width / 4) + quad] = pack_halves(values / HEADROOM);
        return;
    }
    vec4 sizes = abs(values);
    float scale = octet_max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))) / 127.0;
    vec4 rounded = roundEven(values / max(scale, 1e-30));
    vec4 summary = vec4(scale, scale * octet_sum(dot(rounded, vec4(1))), octet_sum(squares), 0);
    uvec4 bytes = uvec4(ivec4(rounded)) & 255u;

    Address record = record_of(operand, width / 32, row, quad / 8);
    OutWords(record).at[quad % 8] = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
    if (quad % 8 == 0) OutFloats4(record).at[2] = summary;
    if (RECORD > 3) OutFloats4(record).at[3 + quad % 8] = values;
}
