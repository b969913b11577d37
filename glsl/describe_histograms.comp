// describe_histograms.comp: the 128-element descriptor of each feature (Lowe 2004, section 6).
// Dispatch: any number of groups, which take one feature at a time.
// Reads:    features[], keypoints[], the Gaussian levels.
// Writes:   descriptors[]: index 32 * row + 8 * column + bin, bins running against the angle.
// The 4x4 cells and their half-cell rim are sampled on a 30x30 grid in the feature's frame: with
// cells of 3 sigma that is about a sample a pixel. A thread owns one column of the grid and keeps
// its sums in registers, so there are no atomics and the order of additions is fixed.
// With several DOMAINS, windows of those relative sizes are pooled (Dong and Soatto 2015).
// With PIXEL_GRADIENTS, samples that lie far apart take their gradient from the pixels around them.
#include "extract_bands.glsl"
#include "describe_patch.glsl"

layout(local_size_x = 32) in;
layout(std430, binding = 6) readonly buffer Features { uint features[]; };
#if RAW
layout(std430, binding = 7) writeonly buffer Descriptors { vec4 descriptors[]; };
#else
layout(std430, binding = 7) writeonly buffer Descriptors { uint descriptors[]; };
#endif

const int CELL = 6;  // samples across a cell
const float domains[] = DOMAINS;

shared float table[32][33];  // first the samples, then each column's sums
shared float addends[32];

struct Bins { vec4 low, high; };
Bins sums[4];  // this thread's column, for each row of cells

// Lowe's Gaussian window, of half the descriptor's width, along one axis.
float window(int index) {
    float cells = (float(index) - 15.5) / float(CELL);
    return exp(cells * cells * -0.125);
}

#if PIXEL_GRADIENTS
const float FAR_APART = 2.5;  // pixels between samples; those of a detected keypoint lie nearer

struct Column { View view; vec2 middle; mat2 frame; int level; };
Column own;  // what this thread last read

// In place of the difference between the neighbouring samples, which would miss the fine detail.
vec2 sharpened(vec2 slope, int row) {
    if (length(own.frame[0]) <= FAR_APART) return slope;
    vec2 point = own.middle + own.frame[1] * (float(row) - 15.5);
    for (int axis = 0; axis < 2; ++axis) {
        vec2 along = normalize(own.frame[axis]);
        slope[axis] = read_point(own.view, point + along, own.level)
            - read_point(own.view, point - along, own.level);
    }
    return slope;
}
#endif

void read_clear(View view, vec2 point, int level, int row) {
    table[row][gl_LocalInvocationIndex] = interpolate(view, floor(point), point, level);
}

// Returns one bit for each row, set where the sample lies in the image.
uint read_column(View view, vec2 offset, mat2 frame, int level) {
    int column = int(gl_LocalInvocationIndex);
    vec2 middle = offset + frame[0] * (float(column) - 15.5);
#if PIXEL_GRADIENTS
    own = Column(view, middle, frame, level);
#endif
#define POINT(row) fma(frame[1], vec2(float(row) - 15.5), middle)
    if (is_clear(view, offset, frame * 15.5)) {
        for (int first = 0; first < 32; first += 8) FOR_FEW(i, 8, read_clear(view, POINT(first + i), level, first + i);)
        return ~0u;
    }
    uint inside = 0u;
    for (int row = 0; row < 32; ++row) {
        table[row][column] = read_point(view, POINT(row), level);
        inside |= uint(is_inside(view, POINT(row))) << row;
    }
    return inside;
}

// A gradient's size, shared between the two nearest of 8 directions.
Bins spread(vec2 slope, float weight) {
    float bin = -8.0 * direction(slope);  // from -4 to 4
    vec4 low = vec4(0, 1, 2, 3) - bin, high = vec4(abs(bin) - 4.0, vec3(-3, -2, -1) - bin);
    weight *= length(slope);
    return Bins(weight * clamp(1.0 - abs(low), 0.0, 1.0), weight * clamp(1.0 - abs(high), 0.0, 1.0));
}

void add(inout Bins to, Bins bins, float weight) {
    to.low += weight * bins.low;
    to.high += weight * bins.high;
}

void add_row(int band, int i, uint inside, inout Bins upper, inout Bins lower) {
    int column = clamp(int(gl_LocalInvocationIndex), 1, 30), row = 1 + band * CELL + i;
    vec2 slope = vec2(
        table[row][column + 1] - table[row][column - 1],
        table[row + 1][column] - table[row - 1][column]);
#if PIXEL_GRADIENTS
    slope = sharpened(slope, row);
#endif
    Bins bins = spread(slope, float(inside >> row & 1u));
    float down = (float(i) + 0.5) / float(CELL);
    add(upper, bins, window(row) * (1.0 - down));
    add(lower, bins, window(row) * down);
}

// The samples between two rows of cell centres feed both.
void add_band(int band, uint inside, inout Bins upper, inout Bins lower) {
    FOR_FEW(i, CELL, add_row(band, i, inside, upper, lower);)
}

void add_column(uint inside) {
    Bins rim = Bins(vec4(0), vec4(0));
    add_band(0, inside, rim, sums[0]);
    add_band(1, inside, sums[0], sums[1]);
    add_band(2, inside, sums[1], sums[2]);
    add_band(3, inside, sums[2], sums[3]);
    add_band(4, inside, sums[3], rim);
}

void store_bins(int first, vec4 bins) {
    uint column = gl_LocalInvocationIndex;
    table[first][column] = bins.x, table[first + 1][column] = bins.y;
    table[first + 2][column] = bins.z, table[first + 3][column] = bins.w;
}

vec4 load_bins(int first, int column) {
    return vec4(
        table[first][column], table[first + 1][column],
        table[first + 2][column], table[first + 3][column]);
}

// The share that a cell has of each of the twelve columns that reach it.
float nearness(int i) {
    return 1.0 - abs((float(i) + 0.5) / float(CELL) - 1.0);
}

// Elements 4 * thread to 4 * thread + 3, from the twelve columns that reach their cell.
vec4 gather_cells() {
    int thread = int(gl_LocalInvocationIndex);
    float weight = window(thread);
#define STORE(row) \
    store_bins(8 * row, weight * sums[row].low); store_bins(8 * row + 4, weight * sums[row].high);
    STORE(0) STORE(1) STORE(2) STORE(3)
    barrier();
    int bin = thread / 8 * 8 + thread % 2 * 4, first = 1 + thread / 2 % 4 * CELL;
    vec4 elements = vec4(0);
    FOR_FEW(i, 2 * CELL, elements += nearness(i) * load_bins(bin, first + i);)
    return elements;
}

float sum_over_group(float value) {
    barrier();
    addends[gl_LocalInvocationIndex] = value;
    barrier();
    float sum = 1e-30;
    FOR_FEW(i, 16, sum = sum + addends[2 * i] + addends[2 * i + 1];)
    return sum;
}

void describe(uint slot) {
    uint feature = features[slot];
    Keypoint keypoint = keypoints[feature >> 2];
    View view = view_from(keypoint.octave, keypoint.pixel);
    mat2 frame = oriented(keypoint.shape, keypoint.angles[feature & 3u]);
    frame *= keypoint.sigma * CELL_WIDTH / float(CELL);

    sums[0] = sums[1] = sums[2] = sums[3] = Bins(vec4(0), vec4(0));
    for (int d = 0; d < domains.length(); ++d) {
        int level = keypoint.level + int(round(float(LEVELS) * log2(domains[d])));
        uint inside = read_column(view, keypoint.offset, frame * domains[d], clamp(level, 0, LEVELS + 2));
        barrier();
        add_column(inside);
        barrier();
    }
    vec4 elements = gather_cells();

#if RAW
    descriptors[32u * slot + gl_LocalInvocationIndex] = elements;
#else
    elements = min(elements * inversesqrt(sum_over_group(dot(elements, elements))), 0.2);
#if ROOT
    elements = sqrt(elements / sum_over_group(dot(elements, vec4(1))));
#else
    elements *= inversesqrt(sum_over_group(dot(elements, elements)));
#endif
    uvec4 bytes = uvec4(min(512.0 * elements + 0.5, 255.0)) << uvec4(0, 8, 16, 24);
    descriptors[32u * slot + gl_LocalInvocationIndex] = bytes.x | bytes.y | bytes.z | bytes.w;
#endif
}

void main() {
    FOR_THIS_GROUPS_ITEMS(slot, min(state.feature_count, plan.feature_capacity)) {
        describe(slot);
        barrier();
    }
}
