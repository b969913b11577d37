// extract_keypoint.glsl: a refined extremum.
//
// Keypoints are stored in no particular order. The order that counts is the candidates': each has a
// word in feature_bits[]. Its low four bits say which of the keypoint's angles are features, and
// the rest is the keypoint's index.
// A position is a pixel plus an offset, so arithmetic on it is the same in every tile.
#include "extract_plan.glsl"
#include "extract_state.glsl"

struct Keypoint {
    ivec2 pixel;  // in its octave
    vec2 offset;
    int octave;
    int level;
    float sigma;     // in the octave's pixels
    float response;  // the DoG, with its sign
    uvec2 cell;      // where it was found, in the whole image: sorts the features of tiles
    uint candidate;
    float edginess;  // trace^2 / determinant of the DoG's curvature: 4 for a round blob
    vec4 shape;   // a mat2 of determinant 1 that maps the unit circle to its ellipse
    vec4 angles;  // strongest first
    vec4 scores;  // what a cap ranks each angle's feature by; zero if there is none.
                  // Until the angles are known, the first may hold a bound on them all.
};

layout(std430, binding = 4) buffer Keypoints { Keypoint keypoints[]; };

const float TURN = 6.283185307;
const uint BIN_SHIFT = 19u;  // leaves the top 12 bits of a positive float

uint score_bin(float score) {
    return floatBitsToUint(score) >> BIN_SHIFT;
}

uint stored_keypoints() {
    return min(state.keypoint_count, plan.keypoint_capacity);
}

// The shape, turned in its own frame until its first axis points along `angle`.
mat2 oriented(vec4 shape, float angle) {
    vec2 axis = vec2(cos(angle), sin(angle));
    axis = normalize(mat2(shape.w, -shape.y, -shape.z, shape.x) * axis);
    return mat2(shape) * mat2(axis, -axis.y, axis.x);
}
