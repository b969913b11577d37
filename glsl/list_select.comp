// list_select.comp: keeps exactly the plan.max_features best features, by radix selection.
// Dispatch: any number of groups, first without SETTLE and then with it.
// Reads:    the scores in keypoints[].
// Writes:   state.cut and state.cut_quota; then feature_bits[].
// The first dispatch counts the scores by their top 12 bits, and finds the bin in which the cap
// falls. The second keeps the bins above it and lists the few features in it. Among those its
// last group selects by the score's other bits, and among equal scores by place in the list.
#include "list_score_bins.glsl"

layout(std430, binding = 5) coherent buffer FeatureBits { uint feature_bits[]; };
layout(std430, binding = 6) coherent buffer BoundaryBin { uvec2 boundary_bin[]; };  // sort keys

#define EACH_PEAK(f) f(0u) f(1u) f(2u) f(3u)

#if !SETTLE
void each_group() {
    uint thread = gl_LocalInvocationIndex;
    for (uint bin = thread; bin < SCORE_BINS; bin += 256u) bin_counts[bin] = 0u;
    barrier();
    FOR_EACH_KEYPOINT(i) {
        vec4 scores = keypoints[i].scores;
#define COUNT(peak) if (scores[peak] > 0.0) atomicAdd(bin_counts[score_bin(scores[peak])], 1u);
        EACH_PEAK(COUNT)
    }
    barrier();
    for (uint bin = thread; bin < SCORE_BINS; bin += 256u)
        if (bin_counts[bin] > 0u) atomicAdd(state.bin_counts[bin], bin_counts[bin]);
}

void last_group() {
    Cut cut = find_cut(plan.max_features);
    clear_bins();
    if (cut.bin > 0u) state.cut = cut.bin, state.cut_quota = cut.quota;
    if (gl_LocalInvocationIndex == 255u) {
        state.uncapped_count = cut.through;
        state.boundary_count = 0u;
        if (cut.through < plan.max_features) state.cut = 0u, state.cut_quota = 0u;
    }
}

#else
shared uint counts[256], chosen_digit, chosen_quota;

// The least key to keep, found a byte at a time from the top.
uvec2 find_least(uint count, uint quota) {
    uint thread = gl_LocalInvocationIndex;
    uvec2 least = uvec2(0), known = uvec2(0);
    for (uint place = 0u; quota > 0u; ++place) {
        uint shift = 24u - 8u * (place % 4u);
        uvec2 unit = uvec2(place < 4u, place >= 4u) << shift;
        counts[thread] = 0u;
        barrier();
        for (uint i = thread; i < count; i += 256u) {
            uvec2 key = boundary_bin[i];
            if ((key & known) == least) atomicAdd(counts[(place < 4u ? key.x : key.y) >> shift & 255u], 1u);
        }
        barrier();
        uint mine = counts[255u - thread], through = running_sum(mine), above = through - mine;
        if (above < quota && quota <= through) {
            chosen_digit = 255u - thread;
            chosen_quota = quota == through ? 0u : quota - above;
        }
        barrier();
        least |= chosen_digit * unit, known |= 255u * unit, quota = chosen_quota;
    }
    return least;
}

void each_group() {
    uint cut = state.cut;
    FOR_EACH_KEYPOINT(i) {
        uvec4 bits = floatBitsToUint(keypoints[i].scores), bins = bits >> BIN_SHIFT;
        uint candidate = keypoints[i].candidate, kept = 0u;
#define SORT(peak) \
        if (bins[peak] > cut) kept |= 1u << peak; \
        if (bins[peak] == cut && cut > 0u) boundary_bin[atomicAdd(state.boundary_count, 1u)] = \
            uvec2(bits[peak] << 32u - BIN_SHIFT, ~(4u * candidate + peak));
        EACH_PEAK(SORT)
        feature_bits[candidate] = i << 4 | kept;
    }
}

void last_group() {
    uint count = state.boundary_count;
    uvec2 least = find_least(count, state.cut_quota);
    for (uint i = gl_LocalInvocationIndex; i < count; i += 256u) {
        uvec2 key = boundary_bin[i];
        if (key.x > least.x || key.x == least.x && key.y >= least.y)
            atomicOr(feature_bits[~key.y / 4u], 1u << ~key.y % 4u);
    }
}
#endif
