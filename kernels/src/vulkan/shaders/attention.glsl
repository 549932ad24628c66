// What the kernels of attention share.
//
// A block of the cache is [layer][KV head], each 64 positions of f16:
//   keys    [dimension / 16][position][dimension % 16]
//   values  [position / 16][dimension][position % 16]
// so that either is 16 by 16 matrices with the summed index innermost. The cache starts as zeros and takes only finite
// numbers, so a weight of zero is enough to hide a slot.
//
// Queries are numbered [KV head][row][head within the group], which makes those of a tile consecutive. They are f16,
// scaled so that exp2 of a score is its weight. Queries and keys have their dimensions in the same shuffled order.
//
// Split s of a query covers cache blocks s, s + splits, and so on. Its result is a partial, [split][query]: HEAD_DIM
// weighted sums, the highest score, the sum of the weights, and two unused floats.

layout(constant_id = 4) const uint HEAD_DIM = 128;

const uint POSITIONS = 64;
// Keys, and then values, of one head in one block take this many times 16 bytes.
const uint KEY_PIECES = POSITIONS * HEAD_DIM / 8;
const float MASKED = -1e30;

layout(push_constant, std430) uniform Parameters {
    // The words of a Bucket, and its sections.
    Address step_words, rows, tiles, rotations;
    Address qkv, query_norm, key_norm, queries, partials, operand, gates;
    uint bucket_rows, kv_heads, group, splits;
    // The tile of workgroup 0, and the workgroups that share the queries of one tile and KV head.
    uint first_tile, chunks;
    float epsilon;
    // Whether queries and keys have norms.
    uint normed;
    // Where in each block this layer's keys and values begin.
    uint layer_offset;
};

layout(buffer_reference, buffer_reference_align = 8, std430) restrict readonly buffer Addresses { Address at[]; };

// An entry of the block table that begins at word `table`.
Address block_at(uint table, uint index) {
    return Addresses(step_words).at[table / 2 + index];
}

Address cache_head(Address block, uint kv_head) {
    return advance(block, layer_offset + kv_head * 2 * KEY_PIECES * 16);
}

uint query_index(uint row, uint head) {
    return (head / group * bucket_rows + row) * group + head % group;
}

Address partial_of(uint split, uint query) {
    return advance(partials, (split * kv_heads * bucket_rows * group + query) * (HEAD_DIM + 4) * 4);
}

// Some consecutive queries of one tile and KV head.
struct Task {
    uint kv_head, first_query;
    // How many of them are real, perhaps none.
    uint count;
    // Counts queries from the start of the sequence, so query i is at position (ordinal + i) / group.
    uint ordinal;
    // The cache blocks that the last of them sees, and the word where their table begins.
    uint blocks, table;
};

// Workgroup (x, y, z) serves tile x, a KV head and chunk y, and split z. It has room for `size` queries.
Task task_of(uint size) {
    uvec4 tile = Words4(tiles).at[first_tile + gl_WorkGroupID.x];
    uint kv_head = gl_WorkGroupID.y / chunks, skipped = gl_WorkGroupID.y % chunks * size;
    uint count = min(size, max(tile.y * group, skipped) - skipped), ordinal = tile.z * group + skipped;
    uint blocks = count == 0 ? 0 : (ordinal + count - 1) / group / POSITIONS + 1;
    return Task(kv_head, query_index(tile.x, kv_head * group) + skipped, count, ordinal, blocks, tile.w);
}
