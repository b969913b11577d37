// detect_refine.comp: turns candidates into keypoints (Lowe 2004, section 4).
// Dispatch: one thread for each candidate that there may be.
// Reads:    the histogram pyramid over detect_extrema.comp's bits; the Gaussian levels; the mask.
// Writes:   keypoints[] without angles, and feature_bits[] without features. For a SHORTLIST, a
//           bound on each keypoint's score, and their counts in state.bin_counts.
// With SUBPIXEL a quadratic is fitted, moving up to four times while its peak is nearer to another
// pixel. Without it the candidate's own pixel and level stand.
// Two keypoints of one blob fail each other's ratio test. With ONE_PER_BLOB one of them yields,
// judging by the pixels around it alone, so that tiles give the same result.
#include "detect_fit.glsl"
#include "extract_bands.glsl"
#include "list_histopyramid.glsl"
#include "extract_keypoint.glsl"
#include "detect_threshold.glsl"
#include "describe_score.glsl"

layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Mask { uint mask[]; };  // rows of whole words
layout(std430, binding = 5) writeonly buffer FeatureBits { uint feature_bits[]; };

float highest(mat3 square) {
    vec3 rows = max(max(square[0], square[1]), square[2]);
    return max(max(rows.x, rows.y), rows.z);
}

// Of two equal neighbours the later one wins, by level, row and column.
bool is_extremum(Cube dog) {
    float polarity = sign(dog.here[1][1]);
    mat3 here = polarity * dog.here;
    float earlier = max(max(here[0][0], here[1][0]), max(here[2][0], here[0][1]));
    float later = max(max(here[2][2], here[1][2]), max(here[0][2], here[2][1]));
    return here[1][1] >= max(earlier, highest(polarity * dog.below))
        && here[1][1] > max(later, highest(polarity * dog.above));
}

#if SUBPIXEL
vec3 climb(int octave, int level, inout ivec2 pixel, inout Cube dog) {
    vec3 offset = peak_offset(dog);
    for (int moves = 0; moves < 4; ++moves) {
        ivec2 step = ivec2(greaterThan(offset.xy, vec2(0.6))) - ivec2(lessThan(offset.xy, vec2(-0.6)));
        ivec2 next = clamp(pixel + step, ivec2(1), plan.octaves[octave].size - 2);
        if (next == pixel) break;
        pixel = next;
        dog = read_cube(octave, pixel, level);
        offset = peak_offset(dog);
    }
    return offset;
}
#endif

#if ONE_PER_BLOB
// Whether the fit has moved next to a peak that is higher than the one it started from.
bool has_strayed(Cube dog, float start) {
    float polarity = sign(start), across = max(highest(polarity * dog.below), highest(polarity * dog.above));
    return max(across, highest(polarity * dog.here)) > abs(start);
}

// The next octave has every second pixel of the last levels. If the blob peaks a level higher on the
// four of those around it, that octave finds it too. Origins are even, so tiles agree on the four.
bool is_next_octaves(Octave octave, ivec2 pixel, float polarity) {
    vec2 heights = vec2(-1e30);
    for (int corner = 0; corner < 4; ++corner) {
        ivec2 at = octave.corner + min((pixel & ~1) + 2 * ivec2(corner % 2, corner / 2), octave.size - 1);
        vec3 levels = vec3(texel(at, LEVELS), texel(at, LEVELS + 1), texel(at, LEVELS + 2));
        heights = max(heights, polarity * (levels.yz - levels.xy));
    }
    return heights.y > heights.x;
}
#endif

bool is_masked_out(vec2 position) {
    if (plan.mask_size.x == 0) return false;
    ivec2 pixel = ivec2(floor((position + 0.5) * plan.enlarge)) - plan.mask_origin;
    pixel = clamp(pixel, ivec2(0), plan.mask_size - 1);
    uint word = mask[pixel.y * ((plan.mask_size.x + 31) / 32) + pixel.x / 32];
    return (word >> pixel.x % 32 & 1u) == 0u;
}

void locate(Bit bit, out int octave, out ivec2 pixel, out int level) {
    int cell = int(bit.leaf) / CELL_WORDS;
    level = 1 + int(bit.leaf) % CELL_WORDS * 2 + bit.number / 16;
    octave = plan.searched.x;
    while (octave + 1 < plan.searched.y && cell >= plan.octaves[octave + 1].first_cell) ++octave;
    cell -= plan.octaves[octave].first_cell;
    int across = (plan.octaves[octave].size.x + 3) / 4;
    pixel = 4 * ivec2(cell % across, cell / across) + ivec2(bit.number % 4, bit.number / 4 % 4);
}

// Stores the keypoint and returns its index.
uint append(Keypoint keypoint) {
#if SHORTLIST
    keypoint.scores.x = score_bound(keypoint);
    atomicAdd(state.bin_counts[score_bin(keypoint.scores.x)], 1u);
#endif
    uint index = atomicAdd(state.keypoint_count, 1u);
    if (index < plan.keypoint_capacity) keypoints[index] = keypoint;
    return min(index, plan.keypoint_capacity - 1u);
}

void main() {
    uint candidate = group_number() * 64u + gl_LocalInvocationIndex;
    if (candidate >= min(state.candidate_count, plan.candidate_capacity)) return;
    feature_bits[candidate] = 0u;

    int index, level;
    ivec2 pixel;
    locate(walk_down(candidate), index, pixel, level);
    Octave octave = plan.octaves[index];
    uvec2 cell = uvec2(octave.origin + pixel) / 4u | uvec2(0, index << 27);
    Cube dog = read_cube(index, pixel, level);
    if (!is_extremum(dog)) return;
    float start = dog.here[1][1];
#if SUBPIXEL
    vec3 offset = climb(index, level, pixel, dog);
#else
    vec3 offset = vec3(0);
#endif

    float response = response_at(dog, offset);
    mat2 curvature = mat2(hessian(dog));
    float trace = curvature[0][0] + curvature[1][1];
    bool accepted = abs(response) > threshold_at(vec4(dog.intensity)).x
        && trace * trace < plan.edge_limit * determinant(curvature)
        && all(lessThan(abs(offset), vec3(1.5)))
        && float(level) + offset.z >= 0.0
        && all(greaterThanEqual(offset.xy, vec2(-pixel)))
        && all(lessThanEqual(offset.xy, vec2(octave.size - 1 - pixel)));
    if (!accepted || is_masked_out((vec2(octave.origin + pixel) + offset.xy) * octave.pixel_size))
        return;
#if ONE_PER_BLOB
    if (has_strayed(dog, start)) return;
    if (level == LEVELS && is_next_octaves(octave, pixel + ivec2(floor(offset.xy)), sign(start))) return;
#endif

    float sigma = BASE_SIGMA * exp2((float(level) + offset.z) / float(LEVELS));
    feature_bits[candidate] = append(Keypoint(
        pixel, offset.xy, index, level, sigma, response, cell, candidate,
        trace * trace / determinant(curvature), vec4(1, 0, 0, 1), vec4(0), vec4(0))) << 4;
}
