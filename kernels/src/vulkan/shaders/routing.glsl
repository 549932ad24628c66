// From the router's logits to the rows' places. A whole workgroup makes each call.

shared int keys[MAX_EXPERTS];
shared uint chosen[MAX_USED];

// Turns a float's bits into an integer of the same order, and back.
int reorder(int bits) {
    return bits < 0 ? bits ^ 0x7fffffff : bits;
}

float odds(uint rank) {
    return exp(intBitsToFloat(reorder(keys[chosen[rank]])) - intBitsToFloat(reorder(keys[chosen[0]])));
}

// Chooses and weighs the experts of a row. An expert's rank is the number that beat it. Logits are compared as
// integers, so that even NaNs give each rank to exactly one expert.
void choose(uint row) {
    uint thread = thread_index();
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
    float total = 0;
    for (uint rank = 0; rank < used; rank++) total += odds(rank);
    if (thread < used) {
        FreshWords2(choices).at[row * used + thread] = uvec2(chosen[thread], floatBitsToUint(odds(thread) / total));
    }
}

// By expert, the rows that chose it in the low half, and those before this one in the high half.
shared uint counts[MAX_EXPERTS];
// This row's places, and then the first place that no expert has.
shared uint found[MAX_USED + 1];

// Finds the places of a row, and emits the row at each. It counts all choices for itself, so that no workgroup waits
// for another, and the places do not depend on which runs first. There are more octets than MAX_USED.
void group(uint row) {
    uint thread = thread_index(), choice = thread / 8;
    for (uint expert = thread; expert < experts; expert += THREADS) counts[expert] = 0;
    barrier();
    for (uint i = thread; i < step_rows() * used; i += THREADS) {
        atomicAdd(counts[FreshWords2(choices).at[i].x], i < row * used ? 0x10001u : 1u);
    }
    barrier();

    uint expert = choice < used ? FreshWords2(choices).at[row * used + choice].x : choice == used ? experts : 0;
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
