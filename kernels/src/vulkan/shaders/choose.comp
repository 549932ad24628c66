#version 460
// Chooses and weighs the experts of row x. An expert's rank is the number that beat it. Logits are compared as
// integers, so that even NaNs give each rank to exactly one expert.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "experts.glsl"

shared int keys[MAX_EXPERTS];
shared uint chosen[MAX_USED];

// Turns a float's bits into an integer of the same order, and back.
int reorder(int bits) {
    return bits < 0 ? bits ^ 0x7fffffff : bits;
}

float odds(uint rank) {
    return exp(intBitsToFloat(reorder(keys[chosen[rank]])) - intBitsToFloat(reorder(keys[chosen[0]])));
}

void main() {
    uint row = gl_WorkGroupID.x, thread = thread_index();
    if (row >= step_rows()) return;
    for (uint expert = thread; expert < experts; expert += THREADS) {
        keys[expert] = reorder(floatBitsToInt(logits_of(row).at[expert]));
    }
    barrier();
    for (uint expert = thread; expert < experts; expert += THREADS) {
        int key = keys[expert];
        uint rank = 0;
        for (uint other = 0; other < experts; other++) {
            rank += uint(other < expert ? keys[other] >= key : keys[other] > key);
        }
        if (rank < used) chosen[rank] = expert;
    }
    barrier();
    if (thread >= used) return;
    float total = 0;
    for (uint rank = 0; rank < used; rank++) total += odds(rank);
    OutWords2(choices).at[row * used + thread] = uvec2(chosen[thread], floatBitsToUint(odds(thread) / total));
}
