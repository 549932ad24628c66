// Reads matrices in the layout of repack.rs: tiles of 32 rows, a row to a lane. A block is 32 columns of a row.

const uint Q4_K = 1, Q5_K = 2, Q6_K = 4, Q8_0 = 8, F16 = 16, Q4_0 = 32, IQ4_NL = 64, IQ4_XS = 128, MXFP4 = 256;
// The kinds whose groups are single blocks, and those whose nibbles each name a level.
const uint NARROW = Q8_0 | F16 | Q4_0 | IQ4_NL | MXFP4, LEVELED = IQ4_NL | IQ4_XS | MXFP4;
// The union of the kinds that this pipeline meets. The code for the others drops out.
layout(constant_id = 4) const uint KINDS = 511;

bool is(uint kind, uint wanted) {
    return (KINDS & wanted) != 0 && ((KINDS & ~wanted) == 0 || (kind & wanted) != 0);
}

uint tile_bytes(uint kind, uint blocks) {
    return blocks * (is(kind, Q4_K | Q4_0 | IQ4_NL) ? 576 : is(kind, IQ4_XS | MXFP4) ? 544 : is(kind, Q5_K) ? 704
                   : is(kind, Q6_K) ? 840 : is(kind, Q8_0) ? 1088 : 2048);
}

// As bytes: the 16 levels of the IQ4 types, and then twice those of MXFP4. Each has a bank of its own.
shared uint levels[32];

// The whole workgroup calls it before any decodes.
void share_levels() {
    if ((KINDS & LEVELED) == 0) return;
    const uint WORDS[8] = {0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u,
                           0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu};
    uint thread = thread_index();
    if (thread < 32) levels[thread] = WORDS[thread / 4] >> (thread % 4 * 8) & 255u;
    barrier();
}

// The levels of the low nibble of each byte.
uvec4 look_up(uint first, uvec4 words) {
    uvec4 bytes = uvec4(0);
    [[unroll]] for (uint i = 0; i < 16; i++) {
        bytes[i / 4] |= levels[first + (words[i / 4] >> (i % 4 * 8) & 15u)] << (i % 4 * 8);
    }
    return bytes;
}

// A block as loaded. Loading is apart from decoding, so that many loads can be in flight.
struct Stored {
    uvec4 a, b, c, d;
};

// Loads block 8 * span + sub. Where `sub` is a constant, the blocks of a span share their loads of its scales.
Stored fetch(uint kind, Address tile, uint lane, uint span, uint sub) {
    Stored stored = Stored(uvec4(0), uvec4(0), uvec4(0), uvec4(0));
    Address start = advance(tile, tile_bytes(kind, is(kind, NARROW) ? 8 * span + sub : 8 * span));
    Words4 planes = Words4(advance(start, 16 * lane));
    if (is(kind, Q4_0 | LEVELED)) {
        stored.b = planes.at[is(kind, IQ4_XS) ? 32 * sub : 0];
        stored.d.x = Words(start).at[is(kind, IQ4_XS) ? 1024 + 2 * lane : 128 + lane / (is(kind, MXFP4) ? 4 : 2)];
        if (is(kind, IQ4_XS)) stored.d.y = Words(start).at[1025 + 2 * lane];
        return stored;
    }
    stored.a = planes.at[0];
    if (is(kind, Q8_0 | F16)) {
        stored.b = planes.at[32];
        if (is(kind, Q8_0)) {
            stored.d.x = Words(start).at[256 + lane / 2];
        } else {
            stored.c = planes.at[64];
            stored.d = planes.at[96];
        }
    } else {
        stored.b = planes.at[32 * (1 + sub)];
        if (is(kind, Q5_K)) stored.c = planes.at[32 * (9 + sub / 4)];
        if (is(kind, Q6_K)) {
            stored.c = planes.at[32 * (9 + sub / 2)];
            stored.d.x = Words(start).at[1664 + lane / 2];
        }
    }
    return stored;
}

// A quantized block as signed bytes: weight = scale * byte - offset, with a scale for each half.
struct Block {
    uvec4 front, back;
    vec2 scales;
    float offset;
};

uint word_of(uvec4 words, uint index) {
    return index < 2 ? (index == 0 ? words.x : words.y) : (index == 2 ? words.z : words.w);
}

Block decode(uint kind, Stored stored, uint lane, uint sub) {
    float lane_scale = unpackHalf2x16(stored.d.x >> (lane % 2 * 16)).x;
    if (is(kind, Q8_0)) return Block(stored.a, stored.b, vec2(lane_scale), 0);
    if (is(kind, LEVELED)) {
        if (is(kind, MXFP4)) lane_scale = 0.5 * uintBitsToFloat((stored.d.x >> (lane % 4 * 8) & 255u) << 23);
        if (is(kind, IQ4_XS)) {
            uint six = (stored.d.y >> (4 * sub) & 15u) | (stored.d.x >> (16 + 2 * sub) & 3u) << 4;
            lane_scale = unpackHalf2x16(stored.d.x).x * (float(six) - 32);
        }
        uint first = is(kind, MXFP4) ? 16 : 0;
        return Block(look_up(first, stored.b), look_up(first, stored.b >> 4), vec2(lane_scale), 0);
    }
    if (is(kind, Q6_K)) {
        // The six bits go to the top of each byte, where the sign is, and the scale makes up for the factor of 4.
        uvec2 tops = sub % 2 == 0 ? stored.c.xy : stored.c.zw;
        uvec4 front = (stored.b << 2 & 0x3c3c3c3cu) | (uvec4(tops.x) << uvec4(0, 2, 4, 6) & 0xc0c0c0c0u);
        uvec4 back = (stored.b >> 2 & 0x3c3c3c3cu) | (uvec4(tops.y) << uvec4(0, 2, 4, 6) & 0xc0c0c0c0u);
        int scales = int(word_of(stored.a, sub / 2) >> (sub % 2 * 16));
        return Block(front, back, 0.25 * lane_scale * vec2(scales << 24 >> 24, scales << 16 >> 24), 0);
    }
    uvec4 front = stored.b & 0x0f0f0f0fu, back = stored.b >> 4 & 0x0f0f0f0fu;
    if (is(kind, Q4_0)) return Block(front, back, vec2(lane_scale), 8 * lane_scale);
    if (is(kind, Q5_K)) {
        uvec4 fifths = uvec4(word_of(stored.c, sub % 4));
        front |= fifths << uvec4(4, 3, 2, 1) & 0x10101010u;
        back |= fifths >> uvec4(0, 1, 2, 3) & 0x10101010u;
    }
    // GGML's header: two f16 factors, then eight 6-bit scales and minima.
    uvec4 header = stored.a;
    uvec2 sixes = sub < 4 ? header.yz & 0x3f3f3f3fu
                          : (uvec2(header.w, header.w >> 4) & 0x0f0f0f0fu) | (header.yz >> 2 & 0x30303030u);
    vec2 factors = unpackHalf2x16(header.x) * vec2(sixes >> (sub % 4 * 8) & 255u);
    return Block(front, back, factors.xx, factors.y);
}

// Columns 4 * quad onward of an F16 block.
vec4 f16_quad(Stored stored, uint quad) {
    uvec4 words = quad < 4 ? (quad < 2 ? stored.a : stored.b) : (quad < 6 ? stored.c : stored.d);
    return unpack_halves(quad % 2 == 0 ? words.xy : words.zw);
}
