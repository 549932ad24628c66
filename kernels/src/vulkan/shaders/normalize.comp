#version 460
// operand = rms_norm(hidden, norm), a workgroup to a row.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operand.glsl"

layout(push_constant, std430) uniform Parameters {
    Address hidden, norm, operand;
    // Under `gathers`, the records of a PickLayout, which say what row of `hidden` to take.
    Address picks;
    uint width;
    float epsilon;
    uint gathers;
};

shared float octet_squares[THREADS / 8];

void main() {
    uint row = gl_WorkGroupID.x, thread = thread_index();
    Floats4 values = Floats4(advance(hidden, (gathers != 0 ? Words4(picks).at[row].x : row) * width * 4));
    float unit = 1;
    if (TOKENS == 0) {
        float squares = 0;
        for (uint quad = thread; quad < width / 4; quad += THREADS) squares += dot(values.at[quad], values.at[quad]);
        squares = octet_sum(squares);
        if (thread % 8 == 0) octet_squares[thread / 8] = squares;
        barrier();
        squares = 0;
        for (uint octet = 0; octet < THREADS / 8; octet++) squares += octet_squares[octet];
        unit = inversesqrt(squares / float(width) + epsilon);
    }
    for (uint quad = thread; quad < width / 4; quad += THREADS) {
        vec4 value = values.at[quad];
        emit(operand, width, row, quad, value * unit * Floats4(norm).at[quad], dot(value, value));
    }
}
