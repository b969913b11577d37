// list_score_bins.glsl: finds the bin of state.bin_counts in which the n-th highest score lies.
#include "list_last_group.glsl"
#include "extract_keypoint.glsl"

#define FOR_EACH_KEYPOINT(i) \
    for (uint i = gl_GlobalInvocationID.x, end = stored_keypoints(); i < end; i += gl_NumWorkGroups.x * 256u)

struct Cut {
    uint bin;      // zero, where no score lies, in all threads but the one that finds it
    uint quota;    // how many scores to take from that bin
    uint through;  // in the last thread, the number of all scores
};

shared uint bin_counts[SCORE_BINS];

// Each thread of the group searches 16 bins, from the top.
Cut find_cut(uint n) {
    uint thread = gl_LocalInvocationIndex, top = SCORE_BINS - 1u - 16u * thread, sum = 0u;
    for (uint bin = thread; bin < SCORE_BINS; bin += 256u) bin_counts[bin] = state.bin_counts[bin];
    barrier();
    for (uint i = 0u; i < 16u; ++i) sum += bin_counts[top - i];
    Cut cut = Cut(0u, 0u, running_sum(sum) - sum);
    for (uint i = 0u; i < 16u; ++i) {
        uint above = cut.through;
        cut.through += bin_counts[top - i];
        if (above < n && n <= cut.through) cut.bin = top - i, cut.quota = n - above;
    }
    return cut;
}

void clear_bins() {
    for (uint bin = gl_LocalInvocationIndex; bin < SCORE_BINS; bin += 256u) state.bin_counts[bin] = 0u;
}
