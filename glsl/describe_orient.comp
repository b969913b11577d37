// describe_orient.comp: dominant gradient directions of each keypoint (Lowe 2004, section 5).
// Dispatch: any number of groups, which take one keypoint at a time.
// Reads:    keypoints[], and the Gaussian level that each was found in.
// Writes:   their angles (radians in [0, 2 pi), strongest first) and scores; feature_bits[].
// Gradients are taken on a grid in the keypoint's frame. Votes are integers, so their sum does not
// depend on thread order.
#include "extract_bands.glsl"
#include "describe_patch.glsl"
#include "describe_score.glsl"
#include "describe_shortlist.glsl"

layout(local_size_x = 32) in;
layout(std430, binding = 5) writeonly buffer FeatureBits { uint feature_bits[]; };

const int BINS = 36, SIDE = 18, PADDED = SIDE + 2;
const float SPACING = 2.0 * WINDOW * EXTENT / float(SIDE);  // in sigmas
const float FALLOFF = 0.5 * SPACING * SPACING / (WINDOW * WINDOW);  // by the squared step

shared float samples[PADDED * PADDED];
shared uint contrast_bits;  // the largest departure from the centre's value
shared uint votes[BINS];
shared uint outside;  // the share of the window that lies beyond the image, in 65536ths
shared float smoothed[2][BINS];
shared uint peak_bits;  // one for each pair of bins, since neighbours are never both peaks

void read_samples(View view, vec2 offset, mat2 frame, int level) {
    float centre = read_point(view, offset, level), contrast = 1e-20;
    for (int i = int(gl_LocalInvocationIndex); i < PADDED * PADDED; i += 32) {
        vec2 place = vec2(i % PADDED, i / PADDED) - 0.5 * float(PADDED - 1);
        float value = read_point(view, offset + frame * place, level);
        samples[i] = value;
        contrast = max(contrast, abs(value - centre));
    }
    atomicMax(contrast_bits, floatBitsToUint(contrast));
}

// Votes count in units of contrast / 2^21. Each gradient is under 3 * contrast and there are fewer
// than 2^9 of them, so a bin's sum fits into 32 bits.
void vote(View view, vec2 offset, mat2 frame, float unit) {
    for (int i = int(gl_LocalInvocationIndex); i < SIDE * SIDE; i += 32) {
        vec2 place = vec2(i % SIDE, i / SIDE) - 0.5 * float(SIDE - 1);
        float far = dot(place, place);
        int at = (i / SIDE + 1) * PADDED + i % SIDE + 1;
        vec2 slope = vec2(samples[at + 1] - samples[at - 1], samples[at + PADDED] - samples[at - PADDED]);
        float window = exp(far * -FALLOFF), weight = length(slope * unit) * window;
        float bin = (direction(slope) + 1.0) * float(BINS), part = fract(bin);
        bool inside = is_inside(view, offset + frame * place);
#if BY_SCORE
        if (!inside) atomicAdd(outside, uint(window * (65536.0 * 2.0 * FALLOFF / TURN)));
#endif
        if (inside && far <= 0.25 * float(SIDE * SIDE)) {
            atomicAdd(votes[uint(bin) % uint(BINS)], uint(weight * (1.0 - part) + 0.5));
            atomicAdd(votes[(uint(bin) + 1u) % uint(BINS)], uint(weight * part + 0.5));
        }
    }
}

float before(int smoothing, int bin) {
    return smoothing == 0 ? float(votes[bin]) : smoothed[0][bin];
}

// The first smoothing fills the gaps between the taps of the second.
void smooth_into(int to, int stride) {
    const float kernel[7] = float[](1, 3, 6, 7, 6, 3, 1);
    for (int bin = int(gl_LocalInvocationIndex); bin < BINS; bin += 32) {
        float sum = 0.0;
        FOR_FEW(k, 7, sum += kernel[k] * before(to, (bin + (k - 3) * stride + BINS) % BINS);)
        smoothed[to][bin] = sum / 27.0;
    }
}

// The higher bin of a pair, between its neighbours.
vec3 around(int pair, out int bin) {
    bin = 2 * pair + int(smoothed[1][2 * pair + 1] >= smoothed[1][2 * pair]);
    return vec3(smoothed[1][(bin + BINS - 1) % BINS], smoothed[1][bin], smoothed[1][(bin + 1) % BINS]);
}

void mark_peak(int pair) {
    int bin;
    vec3 height = around(pair, bin);
    if (height.y >= height.x && height.y > height.z) atomicOr(peak_bits, 1u << pair);
}

// The four highest peaks, in turns. Without any, the first has direction 0 and height 0.
void find_peaks(out vec4 heights, out vec4 turns, out float total) {
    heights = turns = vec4(0);
    total = 0.0;
    for (int first = 0; first < BINS; first += 12) FOR_FEW(i, 12, total += smoothed[1][first + i];)
    for (uint rest = peak_bits; rest > 0u; rest &= rest - 1u) {
        int bin;
        vec3 height = around(findLSB(rest), bin);
        float offset = 0.5 * (height.x - height.z) / (height.x + height.z - 2.0 * height.y);
        bvec4 lower = lessThan(heights, vec4(height.y)), shifted = bvec4(false, lower.xyz);
        heights = mix(heights, mix(vec4(height.y), heights.xxyz, shifted), lower);
        turns = mix(turns, mix(vec4((float(bin) + offset) / float(BINS)), turns.xxyz, shifted), lower);
    }
}

float image_angle(mat2 shape, float turns) {
#if AFFINE_SHAPE
    turns = direction(shape * vec2(cos(TURN * turns), sin(TURN * turns)));
#endif
    float angle = TURN * fract(turns);
    return angle < 6.283185 ? angle : 0.0;
}

void store_peaks(uint index, Keypoint keypoint, float unit) {
    vec4 heights, turns;
    float total;
    find_peaks(heights, turns, total);
    bvec4 strong = greaterThan(heights, vec4(PEAK_RATIO * heights.x));
    int count = min(1 + int(strong.y) + int(strong.z) + int(strong.w), PEAKS);
    vec4 kept = vec4(lessThan(ivec4(0, 1, 2, 3), ivec4(count)));
    mat2 shape = mat2(keypoint.shape);
#if UPRIGHT
    keypoints[index].angles = vec4(plan.upright_angle, 0, 0, 0);
#else
    keypoints[index].angles = kept * vec4(
        image_angle(shape, turns.x), image_angle(shape, turns.y),
        image_angle(shape, turns.z), image_angle(shape, turns.w));
#endif
    float slope = total / unit / (1.0 - float(outside) / 65536.0);
    keypoints[index].scores = kept * score(keypoint, slope, heights.x / max(total, 1e-30));
    feature_bits[keypoint.candidate] = index << 4 | (1u << count) - 1u;
}

void orient(uint index) {
    uint thread = gl_LocalInvocationIndex;
    Keypoint keypoint = keypoints[index];
    View view = view_from(keypoint.octave, keypoint.pixel);
    mat2 frame = mat2(keypoint.shape) * (SPACING * keypoint.sigma);

    for (uint bin = thread; bin < uint(BINS); bin += 32u) votes[bin] = 0u;
    if (thread == 0u) contrast_bits = outside = peak_bits = 0u;
    barrier();
    read_samples(view, keypoint.offset, frame, keypoint.level);
    barrier();
    float unit = 2097152.0 / uintBitsToFloat(contrast_bits);
    vote(view, keypoint.offset, frame, unit);
    barrier();
    smooth_into(0, 1);
    barrier();
    smooth_into(1, STRIDE);
    barrier();
    if (thread < uint(BINS / 2)) mark_peak(int(thread));
    barrier();
    if (thread == 0u) store_peaks(index, keypoint, unit);
}

void main() {
    FOR_THIS_GROUPS_ITEMS(place, listed_count()) orient(listed(place));
}
