// match_place.glsl: a feature's place in its image, for the matching that looks at positions.

struct Place {
    vec2 xy;
    float scale;
    vec4 frame;  // a 2x2 matrix, row by row, that maps the unit circle onto the feature
};
