// geometry_models.glsl: what differs between the kinds of model in scoring one. Needs MODEL.
#include "geometry.glsl"

#define EPIPOLAR (MODEL >= FUNDAMENTAL)
#define HAS_POSE (MODEL >= ESSENTIAL)

layout(std430, binding = 0) readonly buffer Correspondences { Correspondence correspondences[]; };
layout(std430, binding = 1) readonly buffer Searches { Search searches[]; };

Normalisation normalisation_of(Search search) {
#if HAS_POSE
    return search.cameras;
#else
    return search.spread;
#endif
}

bool is_wanted(Search search) {
    return (search.wanted >> MODEL & 1u) == 1u;
}

uint first_fit(int model) {
    return (gl_WorkGroupID.y * MODELS + uint(model)) * FITS;
}

Model model_of(mat3 matrix) {
    return Model(matrix, mat3(1), vec3(0), 1.0, 0.0, 0u, 0.0);
}

float inner(mat3 a, mat3 b) {
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2]);
}

mat3 unit(mat3 m) {
    return m * inversesqrt(inner(m, m));
}

mat3 cofactors(mat3 m) {
    return mat3(cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1]));
}

// The matrix of cross(v, x).
mat3 skew(vec3 v) {
    return mat3(0, v.z, -v.y, -v.z, 0, v.x, v.y, -v.x, 0);
}

// About `turn`, by its length if that is small (the Cayley transform).
mat3 rotation_by(vec3 turn) {
    mat3 s = skew(0.5 * turn);
    return mat3(1) + (s + s * s) * (2.0 / (1.0 + 0.25 * dot(turn, turn)));
}

// A normalised point (x, y) lies on the ray (x, y, focal).
Model posed(mat3 rotation, vec3 translation, float focal) {
    mat3 to_ray = mat3(1, 0, 0, 0, 1, 0, 0, 0, focal);
    return Model(to_ray * skew(translation) * rotation * to_ray, rotation, translation, focal, 0.0, 0u, 0.0);
}

// Whether the two rays meet in front of both cameras, or are too near parallel to tell.
bool is_in_front(Model model, vec4 points, vec4 scale) {
    vec3 a = model.rotation * vec3(points.xy, model.focal), b = vec3(points.zw, model.focal);
    vec3 normal = cross(a, b), t = model.translation;
    float slack = 2.0 * max_error * scale.z;
    bool parallel = dot(normal, normal) < slack * slack * dot(a, b);
    return any(bvec2(parallel, min(dot(cross(b, t), normal), dot(cross(a, t), normal)) > 0.0));
}

float squared_error(Model model, vec4 points, vec4 scale) {
#if HAS_POSE
    return mix(1e30, sampson_error(model.matrix, points, scale), is_in_front(model, points, scale));
#elif EPIPOLAR
    return sampson_error(model.matrix, points, scale);
#else
    return transfer_error(model.matrix, points, scale);
#endif
}

// A match's gain falls from 1 to 0 as its squared error rises to `share` 1 of the most allowed.
// It falls as steeply as the keypoints are exact, so a generous limit costs little accuracy.
// On photos with true cameras, errors grow as sqrt(1 + (sigma / 2)^2).
float steepness(vec2 sigmas) {
    const float NOISE = 0.3, STEEPEST = 160.0;  // the gain halves at NOISE pixels for a fine keypoint
    const float UNKNOWN_SIGMA = 4.0;
    float squared = all(greaterThan(sigmas, vec2(0))) ? 0.5 * dot(sigmas, sigmas) : UNKNOWN_SIGMA * UNKNOWN_SIGMA;
    return min(max_error * max_error / (NOISE * NOISE), STEEPEST) / (1.0 + 0.25 * squared);
}

float gain(float share, float steep) {
    return mix(0.0, (1.0 - share) / (1.0 + steep * share), share < 1.0);
}

// The gain's slope, which weighs a match in least squares.
float weight(float share, float steep) {
    float fall = 1.0 + steep * share;
    return (1.0 + steep) / (fall * fall);
}
