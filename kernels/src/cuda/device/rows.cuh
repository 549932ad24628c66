// The two ends of the layers: tokens into the residual stream, and rows of it into the output head.
#pragma once

struct EmbedArgs {
    Matrix table;
    Activations next;
    const RowRecord* rows;
    float* hidden;
    const float* next_norm;
};

// Reads one row of a chunk by multiplying it with columns of the identity, so that a table needs no decoder of its own.
template <class Chunk> DEVICE void dequantize_row(const Matrix& table, int token, int index, float* values) {
    // A large one, beside which the rounding in a slice's sum is small.
    constexpr int ONE = 64;
    const int g = lane_index() / 4, t = lane_index() % 4;
    const bool bottom = token % TILE_ROWS >= 8;
    Chunk chunk;
    chunk.load(table.chunk<Chunk>(token / GROUP, token % GROUP / TILE_ROWS, index), table.kind);
#pragma unroll
    for (int j = 0; j < Chunk::SLICES; j++) {
        float minimum = 0;
        if constexpr (Chunk::MINIMA) {
            const float4 minima = chunk.minima();
            minimum = shuffle(j < 4 ? (bottom ? minima.y : minima.x) : (bottom ? minima.w : minima.z), 4 * g + j % 4);
        }
#pragma unroll 1
        for (int first = 0; first < SLICE; first += 8) {
            const unsigned one = (first + g) % 16 / 4 == t ? ONE << g % 4 * 8 : 0;
            const float4 found = chunk.slice(j).dot({first < 16 ? one : 0, first < 16 ? 0 : one}) * (1.0f / ONE);
            if (g != token % 8) continue;
            values[j * SLICE + first + 2 * t] = (bottom ? found.z : found.x) + minimum;
            values[j * SLICE + first + 2 * t + 1] = (bottom ? found.w : found.y) + minimum;
        }
    }
}

// A block of two warps makes 256 columns of one row.
KERNEL(embed, EmbedArgs, 64, 1) {
    release_next_kernel();
    await_inputs();
    const int row = blockIdx.y, column = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    float* values = reinterpret_cast<float*>(shared_memory());
    with_format(args.table.kind, [&](auto chunk) {
        using Chunk = decltype(chunk);
        constexpr int CHUNKS_A_PANEL = PANEL_SLICES / Chunk::SLICES;
#pragma unroll 1
        for (int i = warp_index(); i < CHUNKS_A_PANEL; i += warp_count()) {
            const int index = blockIdx.x * CHUNKS_A_PANEL + i;
            if (index >= args.table.chunks_across) break;
            dequantize_row<Chunk>(args.table, args.rows[row].token, index, values + i * Chunk::SLICES * SLICE);
        }
    });
    sync_block();
    const bool active = column < args.next.width;
    float4 value = {}, weights = {};
    if (active) {
        value = reinterpret_cast<float4*>(values)[threadIdx.x];
        weights = *reinterpret_cast<const float4*>(args.next_norm + column);
        *reinterpret_cast<float4*>(args.hidden + row * args.next.width + column) = value;
    }
    store_for_norm(args.next, row, column, value, weights, active);
}

struct GatherArgs {
    Activations next;
    // Null to take each row where it is.
    const PickRecord* picks;
    const float* hidden;
    const float* next_norm;
};

// A block of two warps quantizes 256 columns of the row that one pick names.
KERNEL(gather, GatherArgs, 64, 1) {
    release_next_kernel();
    await_inputs();
    const int column = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    const bool active = column < args.next.width;
    float4 value = {}, weights = {};
    if (active) {
        const int row = args.picks ? args.picks[blockIdx.y].row : blockIdx.y;
        value = *reinterpret_cast<const float4*>(args.hidden + row * args.next.width + column);
        weights = *reinterpret_cast<const float4*>(args.next_norm + column);
    }
    store_for_norm(args.next, blockIdx.y, column, value, weights, active);
}
