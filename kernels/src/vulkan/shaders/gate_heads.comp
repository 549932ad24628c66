#version 460
// Gates what the slices of recur.comp have left. An octet has head x of one row.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "delta_net.glsl"
#include "gating.glsl"

void main() {
    uint head = gl_WorkGroupID.x, row = (gl_WorkGroupID.y * THREADS + thread_index()) / 8, member = thread_index() % 8;
    if (row >= Words(step_words).at[0]) return;
    vec4 values[TURNS];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        values[turn] = OutFloats4(results).at[(row * value_heads + head) * QUADS + 8 * turn + member];
    }
    gate_head(values, row, head, member);
}
