#version 460
// Joins the splits of attention into the next operand. A thread makes four columns of row y.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "attention.glsl"
#include "splits.glsl"

void main() {
    uint quad = gl_WorkGroupID.x * THREADS + thread_index();
    if (4 * quad < kv_heads * group * HEAD_DIM) merge(gl_WorkGroupID.y, quad);
}
