#version 460
// The router's logits, in f32 from the residual stream itself. Each slice of 32 threads multiplies one expert's weights
// by ROWS rows from y * ROWS on.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "arrival.glsl"
#include "operand.glsl"
#include "experts.glsl"
#include "routing.glsl"

// At most 32.
layout(constant_id = 4) const uint ROWS = 1;
// Whether the last workgroup to finish does the work of choose.comp and group.comp. There are then only ROWS rows.
layout(constant_id = 5) const bool GROUPS = false;

// By [row][octet], a share of the product and of the row's squares.
shared vec2 shares[ROWS * THREADS / 8];

void main() {
    uint thread = thread_index(), lane = thread % 32, first_row = gl_WorkGroupID.y * ROWS;
    if (first_row >= step_rows()) return;
    uint expert = (gl_WorkGroupID.x * THREADS + thread) / 32;
    Floats4 weights = Floats4(expert < experts ? advance(router, expert * width * 4) : shared_router);
    vec2 sums[ROWS];
    [[unroll]] for (uint i = 0; i < ROWS; i++) sums[i] = vec2(0);
    for (uint quad = lane; quad < width / 4; quad += 32) {
        vec4 weight = weights.at[quad] * Floats4(norm).at[quad];
        [[unroll]] for (uint i = 0; i < ROWS; i++) {
            vec4 value = Floats4(hidden).at[(first_row + i) * (width / 4) + quad];
            sums[i] += vec2(dot(weight, value), dot(value, value));
        }
    }
    [[unroll]] for (uint i = 0; i < ROWS; i++) {
        vec2 share = vec2(octet_sum(sums[i].x), octet_sum(sums[i].y));
        if (thread % 8 == 0) shares[(i * THREADS + thread) / 8] = share;
    }
    barrier();

    if (lane < ROWS && first_row + lane < step_rows() && expert < experts + uint(has_shared())) {
        vec2 total = vec2(0);
        [[unroll]] for (uint i = 0; i < 4; i++) total += shares[lane * THREADS / 8 + thread / 32 * 4 + i];
        float unit = inversesqrt(total.y / float(width) + epsilon);
        logits_of(first_row + lane).at[expert] = total.x * unit;
        if (expert == 0) logits_of(first_row + lane).at[experts + 1] = unit;
    }

    if (!GROUPS) return;
    if (!is_last(arrivals, 0, gl_NumWorkGroups.x)) return;
    for (uint row = 0; row < step_rows(); row++) {
        choose(row);
        memoryBarrierBuffer();
        barrier();
    }
    for (uint row = 0; row < step_rows(); row++) {
        group(row);
        barrier();
    }
}
