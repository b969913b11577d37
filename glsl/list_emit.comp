// list_emit.comp: the list of features, in the candidates' order.
// Dispatch: one thread for each feature that there may be.
// Reads:    the histogram pyramid over the feature_bits; keypoints[].
// Writes:   features[] for the descriptors; for the host the header and a column for each field.
// Columns let neighbouring threads write neighbouring words, without which host memory is slow.
#include "extract_bands.glsl"
#include "extract_header.glsl"
#include "list_histopyramid.glsl"
#include "extract_keypoint.glsl"

layout(local_size_x = 64) in;
layout(std430, binding = 6) writeonly buffer Features { uint features[]; };  // keypoint << 2 | peak
layout(std430, binding = 7) writeonly buffer Vectors { uvec4 vectors[]; };
layout(std430, binding = 0) writeonly buffer Responses { float responses[]; };

const uint KEYPOINTS = 0u, FRAMES = 1u, RANKS = 2u;

void write_header() {
    header.serial = serial;
    header.candidate_count = state.candidate_count;
    header.keypoint_count = state.keypoint_count;
    header.feature_count = state.feature_count;
    header.uncapped_count = state.uncapped_count;
    bool left_any_out = plan.shortlist_length > 0u && state.shortlist_count < stored_keypoints();
    header.shortlist_too_short = uint(left_any_out && state.cut < state.shortlist_cut);
}

void main() {
    uint slot = group_number() * 64u + gl_LocalInvocationIndex;
    if (slot == 0u) write_header();
    if (slot >= min(state.feature_count, plan.feature_capacity)) return;
    uint column = (plan.feature_capacity + 15u) / 16u * 16u;  // so that each can be bound alone

    Bit bit = walk_down(slot);
    features[slot] = bit.word >> 4 << 2 | uint(bit.number);
    Keypoint keypoint = keypoints[bit.word >> 4];
    Octave octave = plan.octaves[keypoint.octave];
    vec2 position = (vec2(octave.origin + keypoint.pixel) + keypoint.offset) * octave.pixel_size;
    float sigma = keypoint.sigma * octave.pixel_size, angle = keypoint.angles[bit.number];

    responses[slot] = keypoint.response;
    vectors[KEYPOINTS * column + slot] = floatBitsToUint(vec4(position, sigma, angle));
#if AFFINE_SHAPE
    mat2 rows = transpose(oriented(keypoint.shape, angle) * sigma);
    vectors[FRAMES * column + slot] = floatBitsToUint(vec4(rows[0], rows[1]));
#endif
#if RANKED
    uint score = floatBitsToUint(keypoint.scores[bit.number]);
    vectors[RANKS * column + slot] = uvec4(keypoint.cell, score, 0);
#endif
}
