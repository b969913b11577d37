// list_select.comp: keeps exactly the plan.max_features best features, by radix selection.
// Dispatch: any number of groups, first without SETTLE and then with it.
// Reads:    the scores in keypoints[].
// Writes:   state.cut and state.cut_quota; then feature_bits[].
// The first dispatch counts the scores by their top 12 bits, and finds the bin in which the cap
// falls. The second keeps the bins above it and lists the few features in it. Among those its
// last group selects by the score's other bits, and among equal scores by place in the list.
#include "list_last_group.glsl"
#include "extract_keypoint.glsl"

layout(std430, binding = 5) coherent buffer FeatureBits { uint feature_bits[]; };
layout(std430, binding = 6) coherent buffer BoundaryBin { uvec2 boundary_bin[]; };  // sort keys

#define FOR_EACH_KEYPOINT(i) \
    for (uint i = gl_GlobalInvocationID.x, end = stored_keypoints(); i < end; i += gl_NumWorkGroups.x * 256u)
#define EACH_PEAK(f) f(0u) f(1u) f(2u) f(3u)

const uint BIN_SHIFT = 19u;  // leaves the top 12 bits of a positive float

#if !SETTLE
shared uint counts[SCORE_BINS];

void each_group() {
    uint thread = gl_LocalInvocationIndex;
    for (uint c = thread; c < SCORE_BINS; c += 256u) counts[c] = 0u;
    barrier();
    FOR_EACH_KEYPOINT(i) {
        uvec4 bits = floatBitsToUint(keypoints[i].scores);
#define COUNT(peak) if (bits[peak] > 0u) atomicAdd(counts[bits[peak] >> BIN_SHIFT], 1u);
        EACH_PEAK(COUNT)
    }
    barrier();
    for (uint c = thread; c < SCORE_BINS; c += 256u)
        if (counts[c] > 0u) atomicAdd(state.bin_counts[c], counts[c]);
}

void last_group() {
    uint thread = gl_LocalInvocationIndex;
    for (uint c = thread; c < SCORE_BINS; c += 256u) counts[c] = state.bin_counts[c];
    for (uint c = thread; c < SCORE_BINS; c += 256u) state.bin_counts[c] = 0u;
    barrier();
    uint top = SCORE_BINS - 1u - 16u * thread, sum = 0u, quota = plan.max_features;
    for (uint i = 0u; i < 16u; ++i) sum += counts[top - i];
    uint above = running_sum(sum) - sum;
    for (uint i = 0u; i < 16u; ++i) {
        uint through = above + counts[top - i];
        if (above < quota && quota <= through) state.cut = top - i, state.cut_quota = quota - above;
        above = through;
    }
    if (thread == 255u) {
        state.uncapped_count = above;
        state.boundary_count = 0u;
        if (above < quota) state.cut = 0u, state.cut_quota = 0u;  // no score is in bin 0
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
