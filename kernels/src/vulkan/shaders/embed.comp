#version 460
// hidden = table[token]. A thread decodes one block of row y.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "weights.glsl"

layout(push_constant, std430) uniform Parameters {
    Address rows, table, hidden;
    uint blocks;
};

void main() {
    uint row = gl_WorkGroupID.y, index = gl_GlobalInvocationID.x;
    share_levels();
    if (index >= blocks) return;
    uint token = Words4(rows).at[row].x;
    Address tile = advance(table, token / 32 * tile_bytes(KINDS, blocks));
    Stored stored = fetch(KINDS, tile, token % 32, index / 8, index % 8);
    Block block = decode(KINDS, stored, token % 32, index % 8);
    [[unroll]] for (uint quad = 0; quad < 8; quad++) {
        ivec4 bytes = ivec4(quad < 4 ? block.front[quad % 4] : block.back[quad % 4]) << ivec4(24, 16, 8, 0) >> 24;
        vec4 values = KINDS == F16 ? f16_quad(stored, quad) : block.scales[quad / 4] * vec4(bytes) - block.offset;
        OutFloats4(hidden).at[(row * blocks + index) * 8 + quad] = values;
    }
}
