#version 460
// Stores what later steps need of a delta net's inputs: the last channels in each snapshot, and the records. A thread
// has four channels. recur.comp cannot do this, since several of its workgroups read the channels of one key head
// from a snapshot that may be overwritten.

#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "delta_net.glsl"

void main() {
    uint quad = gl_GlobalInvocationID.x;
    if (!has_run() || 4 * quad >= channels()) return;
    Run run = load_run();
    // In a snapshot that is overwritten, channels move only to earlier slots.
    for (uint save = 0; save < run.saves; save++) {
        int first = int(save_tokens(run, save)) - HISTORY;
        [[unroll]] for (int slot = 0; slot < HISTORY; slot++) {
            vec4 values = channel_quad(token_channels(run, first + slot), quad);
            OutFloats4(history_of(save_block(run, save), slot)).at[quad] = values;
        }
    }
    for (uint record = 0; record < run.records; record++) {
        uint token = run.replays + run.rows - run.records + record;
        Address to = input_of(run, run.replays + record);
        OutFloats4(to).at[quad] = channel_quad(token_channels(run, int(token)), quad);
        if (quad >= value_heads) continue;
        vec2 raw = token_rates(run, token, quad);
        OutFloats(to).at[channels() + quad] = raw.x;
        OutFloats(to).at[channels() + value_heads + quad] = raw.y;
    }
}
