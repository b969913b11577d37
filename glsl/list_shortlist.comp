// list_shortlist.comp: lists the keypoints that have a chance to stay under the cap.
// Dispatch: any number of groups.
// Reads:    the bound on each keypoint's score, and state.bin_counts of those, from detect_refine.comp.
// Writes:   shortlist[], state; zero for the scores of all other keypoints.
// The list takes the highest plan.shortlist_length bounds, and the rest of the last one's bin. If
// the cap then falls in a lower bin, list_emit.comp says so and the host tries a longer list. So the
// features do not depend on the length.
#include "list_score_bins.glsl"

layout(std430, binding = 7) writeonly buffer Shortlist { uint shortlist[]; };

shared uint found_bin;

void each_group() {
    if (gl_LocalInvocationIndex == 0u) found_bin = 0u;
    Cut cut = find_cut(plan.shortlist_length);
    if (cut.bin > 0u) found_bin = cut.bin;
    barrier();
    uint least = found_bin;
    if (gl_GlobalInvocationID.x == 0u) state.shortlist_cut = least;
    FOR_EACH_KEYPOINT(i) {
        if (score_bin(keypoints[i].scores.x) >= least) shortlist[atomicAdd(state.shortlist_count, 1u)] = i;
        else keypoints[i].scores.x = 0.0;
    }
}

void last_group() {
    clear_bins();
}
