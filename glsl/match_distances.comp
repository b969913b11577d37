// match_distances.comp: exact squared distances between two sets of descriptors, reduced to the best
// two of each row and each column. The matrix is never stored.
// Dispatch: a layer for each of patches[], with a group for each tile of 128 rows and 128 columns.
// Reads:    first[] (rows) and second[] (columns), from match_arrange.comp.
// Writes:   rows[] and columns[]; or, with BY_TILE and one patch, each row's best two keys in each tile.
// |a - b|^2 = |a|^2 + |b|^2 - 2 a . b, so this is a matrix product. Each thread holds 8x8 distances.
// All sums are integers under 2^24, so float32 is exact.
#include "match_bundle.glsl"
#include "match_keys.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) readonly buffer First { uvec4 first[]; };
layout(std430, binding = 1) readonly buffer Second { uvec4 second[]; };
uniform uint slices;

// A rectangle of one pair's matrix.
struct Patch {
    uint first_vector, second_vector;  // where its tiles begin in first[] and second[]
    uint top, left;                    // and its keys in rows[] and columns[]
    uint row_count, column_count;      // the rest of its last tiles is padding
    uint first_column;                 // the number of its first column in the pair
    uint unused;                       // a uniform block's records are multiples of 16 bytes
};
layout(std140, binding = 0) uniform Patches { Patch patches[BUNDLE]; };
#define PATCH patches[gl_WorkGroupID.z]

const float FAR = 16777215.0;  // 2^23 plus the distance that stands for none

#if BY_TILE
layout(std430, binding = 4) writeonly buffer Tiles { uvec2 tiles[]; };
#endif

// A vector holds one element of four descriptors, so a tile has 32 vectors of rows, then 32 of columns.
// This is a double buffer for two slices of 16 elements; afterwards it holds each thread's best keys.
shared uvec4 tile[2048];

// Where this group's tiles begin in first[] and second[].
uvec2 tile_starts() {
    return uvec2(PATCH.first_vector, PATCH.second_vector) + gl_WorkGroupID.yx * (33u * 32u);
}

// Line 0..31 holds that word of four descriptors, and line 32 their norms.
uvec4 read_line(uint line, uint vector) {
    uvec2 from = tile_starts() + 32u * line + vector % 32u;
    return vector < 32u ? first[from.x] : second[from.y];
}

// The bytes less 128, times `factor`. Putting a byte under the exponent of 2^23 is faster than
// converting it.
uvec4 centred(uvec4 bytes, float factor) {
    vec4 raised = uintBitsToFloat(bytes & 0xFFu | 0x4B000000u);
    return floatBitsToUint(raised * factor - (8388608.0 + 128.0) * factor);
}

void store_slice(uvec4 words, uint slice) {
    uint thread = gl_LocalInvocationIndex, to = slice % 2u * 1024u + thread / 64u * 256u + thread % 64u;
    float factor = thread % 64u < 32u ? -2.0 : 1.0;
    tile[to] = centred(words, factor);
    tile[to + 64u] = centred(words >> 8, factor);
    tile[to + 128u] = centred(words >> 16, factor);
    tile[to + 192u] = centred(words >> 24, factor);
}

// 2^23 plus the norms of four rows and four columns. Less twice their dot products, that leaves the
// squared distances in the low 23 bits.
mat4 norms(uint row, uint column) {
    vec4 down = uintBitsToFloat(first[tile_starts().x + 1024u + row]) + 8388608.0;
    vec4 across = uintBitsToFloat(second[tile_starts().y + 1024u + column]);
    return mat4(down + across.x, down + across.y, down + across.z, down + across.w);
}

// Gives the padding the distance FAR.
mat4 limited(mat4 d) {
    return mat4(min(d[0], FAR), min(d[1], FAR), min(d[2], FAR), min(d[3], FAR));
}

// The two least keys, for each of four rows or four columns.
struct Best { uvec4 first, second; };

Best sorted(uvec4 a, uvec4 b) {
    return Best(min(a, b), max(a, b));
}

Best merged(Best a, Best b) {
    return Best(min(a.first, b.first), min(max(a.first, b.first), min(a.second, b.second)));
}

struct Keys { uvec4 a, b, c, d; };  // of four rows to each of four columns

Keys keys(mat4 distances, uint column) {
#define KEYS(i) floatBitsToUint(distances[i]) * 512u + (4u * column + i)
    return Keys(KEYS(0u), KEYS(1u), KEYS(2u), KEYS(3u));
}

Best best_in_rows(Keys k) {
    return merged(sorted(k.a, k.b), sorted(k.c, k.d));
}

Best best_in_columns(Keys k) {
#define ROW(i) uvec4(k.a.i, k.b.i, k.c.i, k.d.i)
    return best_in_rows(Keys(ROW(x), ROW(y), ROW(z), ROW(w)));
}

void store_best(Best best, uint to) {
    tile[to] = best.first, tile[to + 64u] = best.second;
}

Best load_best(uint from) {
    return Best(tile[from], tile[from + 64u]);
}

uint component(uvec4 four, uint index) {
    uvec2 two = index < 2u ? four.xy : four.zw;
    return index % 2u == 0u ? two.x : two.y;
}

void main() {
    uvec2 corner = 128u * gl_WorkGroupID.yx;
    if (corner.x >= PATCH.row_count || corner.y >= PATCH.column_count) return;

    // This thread multiplies vectors `row` and `row` + 16 by `column` and `column` + 16. Their bits
    // interleave so that neighbouring threads ask for the same ones, which are served at once.
    uint thread = gl_LocalInvocationIndex;
    uint row = thread & 1u | thread >> 3 & 2u | thread >> 4 & 12u;
    uint column = thread >> 1 & 7u | thread >> 2 & 8u;

    mat4 nw = norms(row, column), ne = norms(row, column + 16u);
    mat4 sw = norms(row + 16u, column), se = norms(row + 16u, column + 16u);
    store_slice(read_line(thread / 64u, thread % 64u), 0u);
    for (uint slice = 0u; slice < slices; ++slice) {  // 8; a constant would unroll it
        uvec4 next = read_line(min(slice + 1u, 7u) * 4u + thread / 64u, thread % 64u);
        barrier();
        uint rows_from = slice % 2u * 1024u + row, columns_from = slice % 2u * 1024u + 32u + column;
        vec4 north, south, west, east;
#define MULTIPLY(k) \
        north = uintBitsToFloat(tile[rows_from + uint(64 * k)]); \
        south = uintBitsToFloat(tile[rows_from + uint(64 * k + 16)]); \
        west = uintBitsToFloat(tile[columns_from + uint(64 * k)]); \
        east = uintBitsToFloat(tile[columns_from + uint(64 * k + 16)]); \
        nw += outerProduct(north, west), ne += outerProduct(north, east); \
        sw += outerProduct(south, west), se += outerProduct(south, east);
        EACH_ELEMENT(MULTIPLY)
        store_slice(next, slice + 1u);
    }
    if (corner.x + 128u > PATCH.row_count || corner.y + 128u > PATCH.column_count)
        nw = limited(nw), ne = limited(ne), sw = limited(sw), se = limited(se);
    barrier();

    // Sixteen threads hold parts of each row and each column. Reduce their best keys to four, then to one.
    Keys a = keys(nw, column), b = keys(ne, column + 16u), c = keys(sw, column), d = keys(se, column + 16u);
    store_best(merged(best_in_rows(a), best_in_rows(b)), 128u * column + row);
    store_best(merged(best_in_rows(c), best_in_rows(d)), 128u * column + row + 16u);
    store_best(merged(best_in_columns(a), best_in_columns(c)), 128u * row + 32u + column);
    store_best(merged(best_in_columns(b), best_in_columns(d)), 128u * row + 48u + column);
    barrier();
#define BEST_OF_FOUR(from, step) merged( \
    merged(load_best(from), load_best(from + step)), \
    merged(load_best(from + 2u * step), load_best(from + 3u * step)))
    uint mine = thread / 64u * 512u + thread % 64u;
    store_best(BEST_OF_FOUR(mine, 128u), mine);
    barrier();
    Best four = BEST_OF_FOUR(thread / 4u, 512u);
    uvec2 best = uvec2(component(four.first, thread % 4u), component(four.second, thread % 4u));

    uint index = (thread < 128u ? PATCH.top + corner.x : PATCH.left + corner.y) + thread % 128u;
#if BY_TILE
    if (thread < 128u) tiles[gl_WorkGroupID.x * gl_NumWorkGroups.y * 128u + index] = best;
#else
    if (thread < 128u) merge_row(index, PATCH.first_column + corner.y + (best.x & 127u), best.x & ~511u, best.y);
    else merge_column(index, best);
#endif
}
