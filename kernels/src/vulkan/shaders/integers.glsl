// What the products on int8 activations share. A thread has one output of TOKENS rows.

// The kinds whose weights have an offset.
const uint OFFSET = Q4_K | Q5_K | Q4_0;

float sums[TOKENS], squares[TOKENS];

int dot16(uvec4 a, uvec4 b) {
    return dotPacked4x8EXT(int(a.x), int(b.x)) + dotPacked4x8EXT(int(a.y), int(b.y))
         + dotPacked4x8EXT(int(a.z), int(b.z)) + dotPacked4x8EXT(int(a.w), int(b.w));
}

// The flags are constants.
void add_block(Block block, bool has_two_scales, bool has_offset, Words4 records, uint first_record) {
    [[unroll]] for (uint token = 0; token < TOKENS; token++) {
        uint record = (first_record + token) * RECORD;
        vec4 summary = uintBitsToFloat(records.at[record + 2]);
        if (MODE != ADD) squares[token] += summary.z;
        int front = dot16(block.front, records.at[record]), back = dot16(block.back, records.at[record + 1]);
        float scaled = has_two_scales ? dot(block.scales, vec2(front, back)) : block.scales.x * float(front + back);
        sums[token] += scaled * summary.x;
        if (has_offset) sums[token] -= block.offset * summary.y;
    }
}

// Stores four outputs of a row, as one of an octet. Under ADD, `result` includes the residual and `other` has the next
// norm's weights. Under GATE, `other` has the second matrix's sums.
void finish(uint row, uint quad, vec4 result, vec4 other, float row_squares) {
    if (MODE != ADD) {
        float unit = inversesqrt(row_squares / float(32 * blocks) + epsilon);
        result *= unit, other *= unit;
    }
    if (MODE != GATE) OutFloats4(floats).at[row * (width / 4) + quad] = result;
    if (MODE == ADD) emit(operand, width, row, quad, result * other, dot(result, result));
    if (MODE == GATE) {
        [[unroll]] for (uint i = 0; i < 4; i++) result[i] = swiglu(result[i], other[i]);
        emit(operand, width, row, quad, result, 0);
    }
}
