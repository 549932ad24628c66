#version 460
// Finds the places of row x, and emits the row at each. Every workgroup counts all choices for itself, so that none
// waits for another, and the places do not depend on which runs first. There are more octets than MAX_USED.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"
#include "experts.glsl"

// By expert, the rows that chose it in the low half, and those before this one in the high half.
shared uint counts[MAX_EXPERTS];
// This row's places, and then the first place that no expert has.
shared uint found[MAX_USED + 1];

void main() {
    uint row = gl_WorkGroupID.x, thread = thread_index(), choice = thread / 8;
    if (row >= step_rows()) return;
    for (uint expert = thread; expert < experts; expert += THREADS) counts[expert] = 0;
    barrier();
    for (uint i = thread; i < step_rows() * used; i += THREADS) {
        atomicAdd(counts[OutWords2(choices).at[i].x], i < row * used ? 0x10001u : 1u);
    }
    barrier();

    uint expert = choice < used ? OutWords2(choices).at[row * used + choice].x : choice == used ? experts : 0;
    uint before = 0;
    for (uint other = thread % 8; other < expert; other += 8) {
        before += ((counts[other] & 0xffff) + tile_rows - 1) >> findLSB(tile_rows);
    }
    uint place = uint(octet_sum(float(before))) * tile_rows;
    if (thread % 8 == 0 && choice < used) {
        uint earlier = counts[expert] >> 16, left = (counts[expert] & 0xffff) - earlier;
        place += earlier;
        OutWords(places).at[row * used + choice] = place;
        if (earlier % tile_rows == 0) OutWords2(tiles).at[place / tile_rows] = uvec2(expert, min(left, tile_rows));
    }
    if (thread % 8 == 0 && choice <= used) found[choice] = place;
    barrier();

    for (uint tile = found[used] / tile_rows + thread; row == 0 && tile < tile_count; tile += THREADS) {
        OutWords2(tiles).at[tile] = uvec2(0);
    }
    float unit = TOKENS == 0 ? logits_of(row).at[experts + 1] : 1;
    for (uint quad = thread; quad < width / 4; quad += THREADS) {
        vec4 value = Floats4(hidden).at[row * (width / 4) + quad], normed = value * unit * Floats4(norm).at[quad];
        for (uint i = 0; i < used; i++) emit(operand, width, found[i], quad, normed, dot(value, value));
    }
}
