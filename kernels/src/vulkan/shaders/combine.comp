#version 460
// Adds the weighted results of a row's experts to the residual stream, the best first. A thread has four columns of
// row y. As an integer product does, it also emits them with the next norm's weights.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "experts.glsl"

void main() {
    uint row = gl_WorkGroupID.y, quad = gl_WorkGroupID.x * THREADS + thread_index(), quads = width / 4;
    if (row >= step_rows() || quad >= quads) return;
    vec4 sum = vec4(0);
    for (uint choice = row * used; choice < (row + 1) * used; choice++) {
        float weight = OutFloats(choices).at[2 * choice + 1];
        sum += weight * OutFloats4(results).at[OutWords(places).at[choice] * quads + quad];
    }
    if (has_shared()) {
        sum += sigmoid(vec4(logits_of(row).at[experts])) * OutFloats4(shared_results).at[row * quads + quad];
    }
    sum += OutFloats4(hidden).at[row * quads + quad];
    OutFloats4(hidden).at[row * quads + quad] = sum;
    if (TOKENS != 0) emit(operand, width, row, quad, sum * Floats4(norm).at[quad], dot(sum, sum));
}
