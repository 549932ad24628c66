#version 460
// Reads a buffer once, to measure bandwidth.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

// The 16-byte loads of a thread.
layout(constant_id = 2) const uint EACH = 16;

layout(push_constant, std430) uniform Parameters {
    Address source, sink;
};

void main() {
    Words4 words = Words4(advance(source, (gl_WorkGroupID.x * EACH * THREADS + thread_index()) * 16));
    uvec4 sum = uvec4(0);
    [[unroll]] for (uint i = 0; i < EACH; i++) sum += words.at[i * THREADS];
    // The buffer's contents never give this sum, but the compiler cannot know that.
    if (sum.x + sum.y + sum.z + sum.w == 1) OutWords(sink).at[0] = 1;
}
