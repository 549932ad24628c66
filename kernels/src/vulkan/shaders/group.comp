#version 460
// Puts row x at its places.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "experts.glsl"
#include "routing.glsl"

void main() {
    if (gl_WorkGroupID.x < step_rows()) group(gl_WorkGroupID.x);
}
