#version 460
// Chooses the experts of row x.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "experts.glsl"
#include "routing.glsl"

void main() {
    if (gl_WorkGroupID.x < step_rows()) choose(gl_WorkGroupID.x);
}
