// extract_state.glsl: the counts that stay on the GPU between dispatches.
// The first three count all that was found, even where their lists had no room for it.

const uint SCORE_BINS = 4096u;

layout(std430, binding = 2) coherent buffer State {
    uint candidate_count;
    uint keypoint_count;
    uint feature_count;
    uint uncapped_count;
    uint shortlist_count;
    uint shortlist_cut;  // the lowest bin of bounds that it holds
    uint pyramid_blocks;
    uint finished_groups;  // zero between dispatches
    uint cut;              // this and the rest: see list_select.comp
    uint cut_quota;
    uint boundary_count;
    uint bin_counts[SCORE_BINS];  // zero between dispatches
} state;
