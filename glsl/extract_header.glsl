// extract_header.glsl: what the host reads first of a pass's results.

// The counts may exceed their lists' capacity. The host then runs the pass again with more room.
layout(std430, binding = 5) writeonly buffer Header {
    uint serial;  // tells these results from those that an earlier pass left in the same place
    uint candidate_count;
    uint keypoint_count;
    uint feature_count;
    uint uncapped_count;
    uint shortlist_too_short;  // 1 if a keypoint that it left out might have made the cap
} header;

uniform uint serial;
