// list_count.comp: builds the histogram pyramid upward.
// Dispatch: one group for each block of 4096 leaves that there may be.
// Reads:    leaves[]: `leaf_words` words of candidates' bits or, with FEATURES, of features' bits.
// Writes:   blocks[], state.
#include "list_last_group.glsl"
#include "grid.glsl"
#include "list_histopyramid.glsl"
#include "extract_plan.glsl"

layout(local_size_x = 256) in;
uniform uint leaf_words;

void publish(uint total) {
#if FEATURES
    state.feature_count = total;
#else
    state.candidate_count = total;
    state.keypoint_count = 0u;
#endif
}

void main() {
    uint thread = gl_LocalInvocationIndex, block = group_index();
    uint words = FEATURES == 1 ? min(state.candidate_count, leaf_words) : leaf_words;
    uint count = (words + BLOCK_LEAVES - 1u) / BLOCK_LEAVES, sum = 0u;
    for (uint i = 0u; i < 4u; ++i) {
        uint first = (block * 256u + thread) * 16u + 4u * i;
        if (first < words) {
            uvec4 counts = counts_of(leaves[first / 4u]);
            counts *= uvec4(lessThan(first + uvec4(0, 1, 2, 3), uvec4(words)));
            sum += counts.x + counts.y + counts.z + counts.w;
        }
    }
    sum = running_sum(sum);
    if (block < count) blocks[block].nodes[thread] = sum;
    if (!last_to_finish()) return;

    uint share = (count + 255u) / 256u, first = thread * share, end = min(first + share, count);
    sum = 0u;
    for (block = first; block < end; ++block) sum += blocks[block].nodes[255];
    sum = running_sum(sum) - sum;
    for (block = first; block < end; ++block) {
        sum += blocks[block].nodes[255];
        blocks[block].through = sum;
    }
    if (thread == 255u) {
        state.pyramid_blocks = count;
        publish(sum);
    }
}
