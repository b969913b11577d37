// match_keypoint.glsl: a feature's position and shape, for guided matching, the filter and the geometry.

const uint NO_ROW = 0xFFFFFFFFu;  // in the gap between two signs

struct MatchKeypoint {
    vec2 xy;
    float scale;
    uint row;    // in its image, since a set may be sorted by sign
    vec4 frame;  // a 2x2 matrix, row by row, that maps the unit circle onto the feature
};
