// The input of a product: signed bytes with a scale for each slice of 32 columns, stored as the tensor cores read it.
//
// The kernel that computes a value also quantizes it. That works before an RMS norm too, since the norm is one factor
// on the whole row: the product adds up the squares as it goes, and applies the factor to its results.
#pragma once

constexpr int SLICE = 32;
constexpr int PANEL_ROWS = 8;
constexpr int PANEL_SLICES = 8;

// 8 rows by 256 columns. Lane (g, t) reads row g.
struct Panel {
    // [pair of slices][lane]: for each of the two slices, the words of columns 4t and 16 + 4t.
    uint4 quants[PANEL_SLICES / 2][WARP];
    // [pair of slices][t]: for each of the two slices, the scales of rows 2t and 2t + 1.
    float4 scales[PANEL_SLICES / 2][4];
    // [lane]: the sums of slices t and t + 4 as quantized, then their sums of squares before the norm's weights.
    float4 totals[WARP];
};

// The most panels that a block of a product takes, one under the other. They lie together in memory.
constexpr unsigned STACK_PANELS = 8;

// Stacks of panels in row-major order. Columns past the true width stay zero.
struct Activations {
    Panel* panels;
    int panels_across;
    int width;

    DEVICE Panel* panel(unsigned down, int across) const {
        return panels + (down / STACK_PANELS * panels_across + across) * STACK_PANELS + down % STACK_PANELS;
    }
};

// Stores columns `column` to `column + 3` of a row. The whole warp calls it, eight lanes to a slice.
DEVICE void store_quantized(const Activations& to, int row, int column, float4 values, float squares, bool active) {
    const float largest =
        max_of_lanes<8>(fmaxf(fmaxf(fabsf(values.x), fabsf(values.y)), fmaxf(fabsf(values.z), fabsf(values.w))));
    const float4 scaled = values * (largest > 1e-30f ? __fdividef(127, largest) : 0);
    const float4 rounded = {rintf(scaled.x), rintf(scaled.y), rintf(scaled.z), rintf(scaled.w)};
    const float sum = sum_of_lanes<8>(total(rounded));
    squares = sum_of_lanes<8>(squares);
    if (!active) return;

    const int slice = column / SLICE % PANEL_SLICES, g = row % PANEL_ROWS, word = column / 4 % 8;
    Panel& panel = *to.panel(row / PANEL_ROWS, column / (SLICE * PANEL_SLICES));
    const unsigned low = __byte_perm(int(rounded.x), int(rounded.y), 0x40);
    const unsigned high = __byte_perm(int(rounded.z), int(rounded.w), 0x40);
    (&panel.quants[slice / 2][4 * g + word % 4].x)[slice % 2 * 2 + word / 4] = __byte_perm(low, high, 0x5410);
    if (word == 0) {
        // The maximum passes over a NaN but the sum does not, and a NaN must reach the logits.
        const float scale = largest * (1.0f / 127) + 0 * sum;
        (&panel.scales[slice / 2][g / 2].x)[slice % 2 * 2 + g % 2] = scale;
        float* totals = &panel.totals[4 * g + slice % 4].x;
        totals[slice / 4] = round_for_mma(sum * scale);
        totals[2 + slice / 4] = squares;
    }
}

// The same for values of the residual stream, on their way into an RMS norm.
DEVICE void store_for_norm(const Activations& to, int row, int column, float4 values, float4 weights, bool active) {
    store_quantized(to, row, column, values * weights, total(values * values), active);
}
