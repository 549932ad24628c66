// What the kernels of attention share.
//
// A block of the cache is [layer][KV head], each 64 positions of f16:
//   keys    [dimension / 16][position][dimension % 16]
//   values  [position / 16][dimension][position % 16]
// so that either is 16 by 16 matrices with the summed index innermost. The cache starts as zeros and takes only finite
// numbers, so a weight of zero is enough to hide a slot.
//
// A cache of BYTES has an f16 scale for each 16 dimensions of a position. A head's keys and values are each followed
// by their scales, [dimension / 16][position]. Keys lie as above. So that no store is of a single byte, values are
//           [position / 16][dimension / 2][position % 16][dimension % 2]
//
// Queries are numbered [KV head][row][head within the group], which makes those of a tile consecutive. They are f16,
// scaled so that exp2 of a score is its weight. Queries and keys have their dimensions in the same shuffled order.
//
// Split s of a query covers cache blocks s, s + splits, and so on. Its result is a partial, [split][query]: HEAD_DIM
// weighted sums, the highest score, the sum of the weights, and two unused floats.

layout(constant_id = 4) const uint HEAD_DIM = 128;
layout(constant_id = 17) const bool BYTES = false;

const uint POSITIONS = 64;
// A piece is eight numbers of the cache.
const uint PIECES = HEAD_DIM / 8, KEY_PIECES = POSITIONS * PIECES;
// The size of the keys, and of the values, of one head in one block.
const uint KEY_BYTES = KEY_PIECES * (BYTES ? 9 : 16);
const float MASKED = -1e30;

layout(push_constant, std430) uniform Parameters {
    // The words of a Bucket, and its sections.
    Address step_words, tiles, rotations;
    Address qkv, query_norm, key_norm, queries, partials, operand, gates, arrivals;
    uint bucket_rows, kv_heads, group, splits;
    // The tile of workgroup 0, and the workgroups that share the queries of one tile and KV head.
    uint first_tile, chunks;
    float epsilon;
    // Whether queries and keys have norms.
    uint normed;
    // Where in each block this layer's keys and values begin.
    uint layer_offset;
};

// The records of the rows follow the first.
uvec4 row_record(uint row) {
    return Words4(step_words).at[1 + row];
}

// An entry of the block table that begins at word `table`.
Address block_at(uint table, uint index) {
    return Words2(step_words).at[table / 2 + index];
}

Address cache_head(Address block, uint kv_head) {
    return advance(block, layer_offset + kv_head * 2 * KEY_BYTES);
}

// What is `fresh` may have been stored by this workgroup.
#define LOAD(Kind, address, index) (fresh ? Fresh##Kind(address).at[index] : Kind(address).at[index])

mat2x4 widened(uvec4 halves) {
    return mat2x4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y), unpackHalf2x16(halves.z), unpackHalf2x16(halves.w));
}

uvec4 narrowed(mat2x4 piece) {
    return uvec4(packHalf2x16(piece[0].xy), packHalf2x16(piece[0].zw), packHalf2x16(piece[1].xy), packHalf2x16(piece[1].zw));
}

// Piece `index` of a head's keys, counted as they lie in f16.
mat2x4 key_piece(Address head, uint index, bool fresh) {
    if (!BYTES) return widened(LOAD(Words4, head, index));
    uvec2 bytes = LOAD(Words2, head, index);
    float scale = unpackHalf2x16(LOAD(Words, head, 2 * KEY_PIECES + index / 4) >> (index / 2 % 2 * 16)).x;
    return mat2x4(unpackSnorm4x8(bytes.x), unpackSnorm4x8(bytes.y)) * scale;
}

// One dimension of the values of positions 8 * eight onward.
mat2x4 value_piece(Address head, uint eight, uint dimension, bool fresh) {
    Address values = advance(head, KEY_BYTES);
    if (!BYTES) return widened(LOAD(Words4, values, (eight / 2 * HEAD_DIM + dimension) * 2 + eight % 2));
    uvec4 bytes = LOAD(Words4, values, eight / 2 * HEAD_DIM + dimension / 2 * 2 + eight % 2) >> (dimension % 2 * 8);
    mat2x4 piece = mat2x4(unpackSnorm4x8(bytes.x).xz, unpackSnorm4x8(bytes.y).xz,
                          unpackSnorm4x8(bytes.z).xz, unpackSnorm4x8(bytes.w).xz);
    return matrixCompMult(piece, widened(LOAD(Words4, values, KEY_PIECES / 2 + dimension / 16 * 8 + eight)));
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
