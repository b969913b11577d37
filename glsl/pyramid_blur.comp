// pyramid_blur.comp: a separable filter that may also enlarge by UP or shrink by DOWN.
//   out[i] = sum over k of TAPS[i % UP][k] * in[i * DOWN / UP + k - RADIUS], edges repeated.
// Dispatch: one group for each tile of the octaves in `octave_range`.
// Reads:    layers.x of the same octave; with DOWN the one before; with FROM_SOURCE the image.
// Writes:   layers.y; with REMAINDERS those too, for which RUN_HEIGHT must be 8.
// Rows are filtered from the texture into shared memory, and columns from there. Each thread makes
// a run of outputs from one read of their inputs. Every output sums its taps in the same order, so
// its value does not depend on where tiles begin.
#define WRITES_LEVELS
#if REMAINDERS
#define ROUNDS_ITSELF
#endif
#if DOWN == 1 && IMAGE_LAYERS == 0
#define LAYERS_APART
#endif
#include "extract_bands.glsl"
#include "extract_levels.glsl"
#include "pyramid_batch.glsl"
#if REMAINDERS
#include "extract_remainders.glsl"
#else
#define split(value, word) value
#endif

layout(local_size_x = THREADS) in;
uniform ivec2 octave_range;  // the first, and the one after the last
uniform ivec2 layers;        // the one that is read, and the one that is written

const int WIDTH = 2 * RADIUS + 1;
const float taps[UP * WIDTH] = TAPS;
#define INPUTS(outputs) (((outputs) - 1) * DOWN / UP + WIDTH)
const int ROW_PAIRS = (INPUTS(TILE_HEIGHT) + 1) / 2;
const int RUNS_ACROSS = TILE_WIDTH / RUN_WIDTH;

shared vec2 row_pairs[ROW_PAIRS][TILE_WIDTH + 1];  // padded against bank conflicts

// A run works on a `window` of inputs, of which those from `low` to `high` lie in the octave.
// The others were read from its surroundings, and take the edge's value.
#define FROM_EARLIER(i) if (i > 0 && i > high) window[i] = window[max(i - 1, 0)];
#define FROM_LATER(i) if (i > 0 && last - i < low) window[last - i] = window[last - max(i - 1, 0)];
#define REPEAT_EDGES(EACH) if (low > 0 || high < last) { EACH(FROM_EARLIER) EACH(FROM_LATER) }

// Output `j` of a run, into `sum`.
#define TAP(k) sum = fma(Sum(taps[j % UP * WIDTH + k]), window[j * DOWN / UP + k], sum);
#define FILTER(number) const int j = number; precise Sum sum = Sum(0); EACH_TAP(TAP)

// Two rows at a time, since a gather reads two. Neighbouring threads take neighbouring rows, which
// the texture's cache serves faster than columns that lie a run apart.
void filter_rows(uint task, ivec2 first, ivec2 corner, int width) {
    int column = int(task / uint(ROW_PAIRS)) * RUN_WIDTH, pair = int(task % uint(ROW_PAIRS));
    first += ivec2(column / UP * DOWN, 2 * pair);
    const int last = INPUTS(RUN_WIDTH) - 1;
    int low = -first.x, high = width - 1 - first.x;
    vec2 from = vec2(corner + first), window[last + 2];
    vec4 four;
#define READ_COLUMNS(i) \
    four = quad(vec2(from.x + float(i), from.y), OWN_LAYER(layers.x)); window[i] = four.xz; window[i + 1] = four.yw;
    EACH_COLUMN_PAIR(READ_COLUMNS)
    REPEAT_EDGES(EACH_COLUMN)
#define Sum vec2
#define MAKE_COLUMN(number) { FILTER(number) row_pairs[pair][column + j] = sum; }
    EACH_OUTPUT_COLUMN(MAKE_COLUMN)
#undef Sum
}

void filter_columns(uint task, int top, int height, ivec2 start, int index) {
    Octave octave = plan.octaves[index];
    ivec2 place = ivec2(task % uint(TILE_WIDTH), task / uint(TILE_WIDTH) * uint(RUN_HEIGHT));
    const int last = INPUTS(RUN_HEIGHT) - 1;
    int first = place.y / UP * DOWN, low = -top - first, high = low + height - 1;
    int inside = start.x + place.x < octave.size.x ? octave.size.y - start.y - place.y : 0;
    ivec2 to = octave.corner + start + place;
    float window[last + 2];
    vec2 two;
#define READ_ROWS(i) two = row_pairs[(first >> 1) + i / 2][place.x]; window[i] = two.x; window[i + 1] = two.y;
    EACH_ROW_PAIR(READ_ROWS)
    REPEAT_EDGES(EACH_ROW)
    uint word = 0u;
#define Sum float
#define MAKE_ROW(number) { \
    FILTER(number) \
    sum = split(sum, word); \
    if (j < inside) store_texel(to + ivec2(0, j), OWN_LAYER(layers.y), sum); }
    EACH_OUTPUT_ROW(MAKE_ROW)
#if REMAINDERS
    if (inside > 0) remainders[int(IMAGE) * plan.image_words + remainder_index(index, start + place, layers.y)] = word;
#endif
}

void main() {
    int octave;
    ivec2 start;
    if (!find_tile(group_number(), octave_range, uvec2(TILE_WIDTH, TILE_HEIGHT), octave, start)) return;
#if FROM_SOURCE
    ivec2 corner = ivec2(0), size = plan.source_size;
#else
    ivec2 corner = plan.octaves[octave + 1 - DOWN].corner;
    ivec2 size = plan.octaves[octave + 1 - DOWN].size;
#endif
    ivec2 first = start / UP * DOWN - RADIUS;
    uint thread = gl_LocalInvocationIndex;
    for (uint task = thread; task < uint(ROW_PAIRS * RUNS_ACROSS); task += uint(THREADS))
        filter_rows(task, first, corner, size.x);
    barrier();
    for (uint task = thread; task < uint(TILE_WIDTH * TILE_HEIGHT / RUN_HEIGHT); task += uint(THREADS))
        filter_columns(task, first.y, size.y, start, octave);
}
