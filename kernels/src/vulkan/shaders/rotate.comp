#version 460
// Normalizes and rotates queries and keys, and stores keys and values in the cache. An octet takes one head of row y.

#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_16bit_storage : require
#include "common.glsl"
#include "attention.glsl"
#include "heads.glsl"

void put_query(uint query, uint piece, uvec4 halves) {
    OutWords4(queries).at[query * PIECES + piece] = halves;
}

void main() {
    uint row = gl_WorkGroupID.y, head = (gl_WorkGroupID.x * THREADS + thread_index()) / 8;
    // Padding has no block.
    if (head < kv_heads * (group + 2) && row_record(row).zw != Address(0)) prepare(row, head, query_index(row, head));
}
