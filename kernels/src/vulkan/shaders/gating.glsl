// The gated norm at the end of a delta net.

const uint QUADS = HEAD_DIM / 4, TURNS = HEAD_DIM / 32;

// An octet normalizes and gates one head of one row. A member has its quads 8 * turn + member.
void gate_head(vec4 values[TURNS], uint row, uint head, uint member) {
    uint first = head * QUADS + member;
    float squares = 0;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) squares += dot(values[turn], values[turn]);
    float unit = inversesqrt(octet_sum(squares) / float(HEAD_DIM) + epsilon);
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        vec4 gate = OutFloats4(row_channels(row)).at[channels() / 4 + first + 8 * turn];
        vec4 normed = values[turn] * unit * Floats4(head_norm).at[8 * turn + member];
        emit(operand, value_heads * HEAD_DIM, row, first + 8 * turn, normed * gate * sigmoid(gate), 0);
    }
}
