// Joins the splits of attention into the next operand.

// The splits that a thread loads before it uses any.
layout(constant_id = 15) const uint BATCH = 4;
// Whether the sigmoid of `gates` multiplies the result.
layout(constant_id = 16) const bool GATED = false;

// Makes four columns of a row. An octet makes a block.
void merge(uint row, uint quad) {
    uint width = kv_heads * group * HEAD_DIM;
    uvec4 record = row_record(row);
    // Padding has no block, and later splits saw nothing that this row may see.
    uint used = record.zw == Address(0) ? 0 : min(splits, record.y / POSITIONS + 1);
    uint query = query_index(row, 4 * quad / HEAD_DIM);

    vec4 sum = vec4(0);
    float highest = MASKED, total = 0;
    for (uint start = 0; start < used; start += BATCH) {
        vec4 sums[BATCH];
        vec2 summaries[BATCH];
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            FreshFloats4 partial = FreshFloats4(partial_of(min(start + i, used - 1), query));
            sums[i] = partial.at[quad % (HEAD_DIM / 4)];
            summaries[i] = partial.at[HEAD_DIM / 4].xy;
        }
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            float top = max(highest, summaries[i].x), fade = exp2(highest - top);
            float weight = start + i < used ? exp2(summaries[i].x - top) : 0;
            sum = sum * fade + sums[i] * weight;
            total = total * fade + summaries[i].y * weight;
            highest = top;
        }
    }
    if (GATED) sum *= sigmoid(Floats4(gates).at[row * (width / 4) + quad]);
    emit(operand, width, row, quad, used == 0 ? vec4(0) : sum / total, 0);
}
