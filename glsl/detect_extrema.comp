// detect_extrema.comp: candidates for extrema of the difference of Gaussians (Lowe 2004, 3.1).
// Dispatch: one thread for each 4x4 cell of the searched octaves, in tiles of 16x8 cells.
// Reads:    all Gaussian levels. DoG level d is Gaussian d + 1 minus Gaussian d, and is not stored.
// Writes:   leaves[], CELL_WORDS for each cell in raster order: 16 bits for each level 1..LEVELS.
// A candidate is not beaten by its 8 neighbours in the level or the 2 across levels. Few pixels are
// not. detect_refine.comp compares those with all 26, at a finer step, and settles ties.
#include "extract_bands.glsl"
#include "extract_levels.glsl"
#include "detect_threshold.glsl"

layout(local_size_x = 16, local_size_y = 8) in;
layout(std430, binding = 1) writeonly buffer Leaves { uint leaves[]; };

// A cell and a border of one pixel: three bands of two rows, each of three quads.
struct Window { mat3x4 top, middle, bottom; };

// One row of a cell, and the same moved by a pixel to either side.
struct Row { vec4 left, centre, right; };

mat3x4 read_band(vec2 from, int level) {
    return mat3x4(quad(from, level), quad(from + vec2(2, 0), level), quad(from + vec2(4, 0), level));
}

Window read_window(vec2 cell, int level) {
    return Window(
        read_band(cell + vec2(-1, -1), level),
        read_band(cell + vec2(-1, 1), level),
        read_band(cell + vec2(-1, 3), level));
}

Window difference(Window a, Window b) {
    return Window(a.top - b.top, a.middle - b.middle, a.bottom - b.bottom);
}

Row row_of(vec2 a, vec2 b, vec2 c) {
    return Row(vec4(a, b), vec4(a.y, b, c.x), vec4(b, c));
}

Row upper(mat3x4 band) { return row_of(band[0].xy, band[1].xy, band[2].xy); }
Row lower(mat3x4 band) { return row_of(band[0].zw, band[1].zw, band[2].zw); }

// The rows of the cell alone.
mat4 inner(Window w) {
    return mat4(lower(w.top).centre, upper(w.middle).centre, lower(w.middle).centre, upper(w.bottom).centre);
}

// Rounding to 16 bits may put a neighbour one step ahead.
const float HALF_STEP = LEVEL_BYTES == 2 ? 0.5 / 65535.0 : 0.0, TIE = 3.0 * HALF_STEP;

#define ACROSS(pick, row) pick(pick(row.left, row.centre), row.right)
#define AROUND(pick) pick(pick(pick(ACROSS(pick, up), ACROSS(pick, here)), ACROSS(pick, down)), pick(below, above))

uint search_row(Row up, Row here, Row down, vec4 below, vec4 above, vec4 intensity) {
    vec4 value = here.centre, least = 0.8 * threshold_at(intensity);
    vec4 rival = mix(AROUND(min), AROUND(max), greaterThan(value, vec4(0)));
    // A drawn edge ties all along its length, and the edge test would drop all of that.
    vec4 bend = min(abs(here.left + here.right - 2.0 * value), abs(up.centre + down.centre - 2.0 * value));
#define BIT(c, bit) (abs(value.c) >= least.c && abs(rival.c - value.c) <= TIE && bend.c > HALF_STEP ? bit : 0u)
    return BIT(x, 1u) | BIT(y, 2u) | BIT(z, 4u) | BIT(w, 8u);
}

uint search_cell(mat4 below, Window dog, mat4 above, mat4 intensity) {
    Row a = upper(dog.top), b = lower(dog.top), c = upper(dog.middle);
    Row d = lower(dog.middle), e = upper(dog.bottom), f = lower(dog.bottom);
    return search_row(a, b, c, below[0], above[0], intensity[0])
        | search_row(b, c, d, below[1], above[1], intensity[1]) << 4
        | search_row(c, d, e, below[2], above[2], intensity[2]) << 8
        | search_row(d, e, f, below[3], above[3], intensity[3]) << 12;
}

// The cell's pixels that lie in [first, end), both counted from the cell's corner.
uint pixels_within(ivec2 first, ivec2 end) {
    first = clamp(first, 0, 4), end = clamp(end, first, ivec2(4));
    uint columns = (1u << end.x) - (1u << first.x), rows = (1u << 4 * end.y) - (1u << 4 * first.y);
    return columns * 0x1111u & rows;
}

void main() {
    int index;
    ivec2 pixel;
    if (!find_tile(group_number(), plan.searched, uvec2(64, 32), index, pixel)) return;
    Octave octave = plan.octaves[index];
    pixel += 4 * ivec2(gl_LocalInvocationID.xy);
    if (any(greaterThanEqual(pixel, octave.size))) return;
    uint owned = pixels_within(octave.own_first - pixel, octave.own_end - pixel);
    int cell = octave.first_cell + pixel.y / 4 * ((octave.size.x + 3) / 4) + pixel.x / 4;

    vec2 place = vec2(octave.corner + pixel);
    Window finer = read_window(place, 1), coarser = read_window(place, 2);
    mat4 intensity = inner(finer), below = intensity - inner(read_window(place, 0));
    Window dog = difference(coarser, finer);
    uint word = 0u;
    for (int level = 1; level <= LEVELS; ++level) {
        Window next = read_window(place, level + 2), above = difference(next, coarser);
        uint found = search_cell(below, dog, inner(above), intensity) & owned;
        word = level % 2 == 1 ? found : word | found << 16;
        if (level % 2 == 0 || level == LEVELS) leaves[cell * CELL_WORDS + (level - 1) / 2] = word;
        below = inner(dog);
        intensity = inner(coarser);
        dog = above;
        coarser = next;
    }
}
