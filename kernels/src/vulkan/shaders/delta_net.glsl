// What the kernels of a delta net share. Except in gate_heads.comp, workgroup (x, y) serves recurrence y of a Bucket.
//
// A layer's part of a snapshot is each value head's matrix, in the order of recur.comp's threads, and then the channels
// of the last three tokens. Its part of an input is a token's channels, beta and alpha.
//
// Blocks, and the lists that name them, are not declared read-only, so that no driver loads them ahead of their guards.

layout(constant_id = 4) const uint HEAD_DIM = 128;

const int HISTORY = 3;

layout(push_constant, std430) uniform Parameters {
    // The words of a Bucket, and its recurrences.
    Address step_words, recurrences;
    // For each row: its channels and gates; and its beta and alpha, each padded to a multiple of 32.
    Address qkv, rates;
    // For each row, what the slices of recur.comp pass to gate_heads.comp.
    Address results;
    Address operand, convolution, decay, alpha_bias, head_norm;
    uint key_heads, value_heads;
    // Where this layer's part of each kind of block begins.
    uint snapshot_offset, input_offset;
    float epsilon;
};

// A run's tokens count from its first replayed one. Those below zero are in the snapshot that it starts from.
struct Run {
    uint first_row, rows;
    Address from;
    uint saves, replays, records, lists;
};

bool has_run() {
    return gl_WorkGroupID.y < Words(step_words).at[3];
}

Run load_run() {
    uvec4 front = OutWords4(recurrences).at[2 * gl_WorkGroupID.y];
    uvec4 back = OutWords4(recurrences).at[2 * gl_WorkGroupID.y + 1];
    return Run(front.x, front.y, front.zw, back.x, back.y, back.z, back.w);
}

uint channels() {
    return (2 * key_heads + value_heads) * HEAD_DIM;
}

// After how many tokens a save comes, or 0 past the last.
uint save_tokens(Run run, uint save) {
    return save < run.saves ? OutWords(step_words).at[run.lists + 4 * save] : 0;
}

Address save_block(Run run, uint save) {
    return OutWords2(step_words).at[run.lists / 2 + 2 * save + 1];
}

// The replays, and then the records.
Address input_of(Run run, uint index) {
    return advance(OutWords2(step_words).at[run.lists / 2 + 2 * run.saves + index], input_offset);
}

Address matrix_of(Address snapshot, uint head) {
    return advance(snapshot, snapshot_offset + head * HEAD_DIM * HEAD_DIM * 4);
}

Address history_of(Address snapshot, uint slot) {
    return advance(snapshot, snapshot_offset + (value_heads * HEAD_DIM * HEAD_DIM + slot * channels()) * 4);
}

Address row_channels(uint row) {
    return advance(qkv, row * (channels() + value_heads * HEAD_DIM) * 4);
}

// Where a token's channels are, or null if they are the zeros before a sequence.
Address token_channels(Run run, int token) {
    if (token < 0) return run.from == Address(0) ? run.from : history_of(run.from, token + HISTORY);
    return token < run.replays ? input_of(run, token) : row_channels(run.first_row + token - run.replays);
}

vec4 channel_quad(Address source, uint quad) {
    return source == Address(0) ? vec4(0) : OutFloats4(source).at[quad];
}

// A token's beta and alpha.
vec2 token_rates(Run run, uint token, uint head) {
    bool is_replayed = token < run.replays;
    uint apart = is_replayed ? value_heads : (value_heads + 31) / 32 * 32;
    OutFloats source = OutFloats(is_replayed ? advance(input_of(run, token), channels() * 4)
                                             : advance(rates, (run.first_row + token - run.replays) * 2 * apart * 4));
    return vec2(source.at[head], source.at[apart + head]);
}
