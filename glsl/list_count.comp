// list_count.comp: builds the histogram pyramid upward.
// Dispatch: one group for each block of 4096 leaves that there may be.
// Reads:    leaves[]: `leaf_words` words of candidates' bits or, with FEATURES, of features' bits.
// Writes:   blocks[], state.
#include "list_last_group.glsl"
#include "grid.glsl"
#include "list_histopyramid.glsl"
#include "extract_plan.glsl"

uniform uint leaf_words;

void publish(uint total) {
#if FEATURES
    state.feature_count = total;
#else
    state.candidate_count = total;
    state.keypoint_count = state.shortlist_count = 0u;
#endif
}

uint words_in_use() {
    return FEATURES == 1 ? min(state.candidate_count, leaf_words) : leaf_words;
}

void each_group() {
    uint thread = gl_LocalInvocationIndex, block = group_index(), words = words_in_use(), sum = 0u;
    for (uint i = 0u; i < 4u; ++i) {
        uint first = (block * 256u + thread) * 16u + 4u * i;
        if (first < words) {
            uvec4 counts = counts_of(leaves[first / 4u]);
            counts *= uvec4(lessThan(first + uvec4(0, 1, 2, 3), uvec4(words)));
            sum += counts.x + counts.y + counts.z + counts.w;
        }
    }
    sum = running_sum(sum);
    if (block * BLOCK_LEAVES < words) blocks[block].nodes[thread] = sum;
}

void last_group() {
    uint thread = gl_LocalInvocationIndex, count = (words_in_use() + BLOCK_LEAVES - 1u) / BLOCK_LEAVES;
    uint share = (count + 255u) / 256u, first = thread * share, end = min(first + share, count), sum = 0u;
    for (uint block = first; block < end; ++block) sum += blocks[block].nodes[255];
    sum = running_sum(sum) - sum;
    for (uint block = first; block < end; ++block) {
        sum += blocks[block].nodes[255];
        blocks[block].through = sum;
    }
    if (thread == 255u) {
        state.pyramid_blocks = count;
        publish(sum);
    }
}
