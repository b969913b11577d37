// geometry_models.glsl: matrix helpers, and the error and score of a match. Needs MODEL.
#include "geometry.glsl"

#define EPIPOLAR (MODEL >= FUNDAMENTAL)
#define HAS_POSE (MODEL >= ESSENTIAL)

layout(std430, binding = 0) readonly buffer Correspondences { Correspondence correspondences[]; };
layout(std430, binding = 1) readonly buffer Searches { Search searches[]; };

Normalisation normalisation_of(Search search) {
#if HAS_POSE
    return search.cameras;
#elif MODEL <= RIGID  // these keep lengths, so both images need one scale
    return Normalisation(search.hartley.centre, vec4(min(search.hartley.scale.x, 1.0 / max_error)));
#else
    return search.hartley;
#endif
}

bool is_wanted(Search search) {
    return (search.wanted >> MODEL & 1u) == 1u;
}

// Where this pair's models of one kind begin in fits[].
uint first_fit(int model) {
    return (gl_WorkGroupID.y * MODELS + uint(model)) * FITS;
}

Model model_of(mat3 matrix) {
    return Model(matrix, mat3(1), vec3(0), 1.0, 0.0, 0.0, 0.0, 0.0);
}

// The Frobenius inner product, written <a, b>.
float inner(mat3 a, mat3 b) {
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2]);
}

mat3 unit(mat3 m) {
    return m * inversesqrt(inner(m, m));
}

// cof(m) = det(m) inverse(m)', which is also the gradient of the determinant.
mat3 cofactors(mat3 m) {
    return mat3(cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1]));
}

// [v]x.
mat3 skew(vec3 v) {
    return mat3(0, v.z, -v.y, -v.z, 0, v.x, v.y, -v.x, 0);
}

// The rotation about w by 2 atan(|w| / 2), which is I + [w]x to first order (the Cayley transform).
mat3 rotation_by(vec3 w) {
    mat3 s = skew(0.5 * w);
    return mat3(1) + (s + s * s) * (2.0 / (1.0 + 0.25 * dot(w, w)));
}

// F = K [t]x R K with K = diag(1, 1, focal), since a normalised point (x, y) lies on the ray K p.
Model model_of_pose(mat3 rotation, vec3 translation, float focal) {
    mat3 to_ray = mat3(1, 0, 0, 0, 1, 0, 0, 0, focal);
    return Model(to_ray * skew(translation) * rotation * to_ray, rotation, translation, focal, 0.0, 0.0, 0.0, 0.0);
}

// Zero if the two rays meet in front of both cameras (cheirality). Otherwise the nearest point in front
// lies at infinity, and this is its squared error: half of the rays' angle in each image, in pixels.
// So distant points stay inliers, but a plane's second pose loses to the true one. What noise explains
// is free (tuned), or else a camera that only turned would be turned further, to put all points in front.
// With a = R K p and b = K q, the depths m and n solve n b = m a + t. Cross products with b and with
// a give m (a x b) = b x t and n (a x b) = a x t.
float error_behind(Model model, vec4 points, vec4 scale) {
    vec3 a = model.rotation * vec3(points.xy, model.focal), b = vec3(points.zw, model.focal);
    vec3 normal = cross(a, b), t = model.translation;
    float error = dot(normal, normal) / max(4.0 * scale.z * scale.z * dot(a, b), 1e-30);
    error -= min(0.1 * max_error * max_error, 0.4);
    return mix(error, 0.0, min(dot(cross(b, t), normal), dot(cross(a, t), normal)) > 0.0);
}

float squared_error(Model model, vec4 points, vec4 scale) {
#if HAS_POSE
    float across = sampson_error(model.matrix, points, scale), behind = error_behind(model, points, scale);
    return mix(across, behind, behind > across);
#elif EPIPOLAR
    return sampson_error(model.matrix, points, scale);
#else
    return transfer_error(model.matrix, points, scale);
#endif
}

// The k of match_score() is a model's steepness over a match's coarseness. The more exact the matches,
// the faster the score falls, so that a generous limit costs little accuracy.
// On photos with true cameras, squared errors grow as 1 + (sigma / 2)^2. All constants are tuned.
const float STEEPEST = 160.0, UNKNOWN_COARSENESS = 5.0;

float coarseness(Correspondence match) {
    vec2 sigmas = vec2(match.first.z, match.second.z);
    return all(greaterThan(sigmas, vec2(0))) ? 1.0 + 0.125 * dot(sigmas, sigmas) : UNKNOWN_COARSENESS;
}

// Before any errors are known, a fine keypoint's score halves at about NOISE pixels.
float first_steepness() {
    const float NOISE = 0.3;
    return min(max_error * max_error / (NOISE * NOISE), STEEPEST);
}

// Afterwards it halves at MARGIN times the `typical` u / coarseness of the best model's inliers. But a
// model fits a few matches more closely than their noise, so it takes several `samples` of inliers.
// With fewer, the model is probably not the true one yet, and a gentle score finds that sooner.
float steepness_for(float typical, float samples) {
    const float MARGIN = 10.0;
    float measured = min(1.0 / (MARGIN * typical), STEEPEST), trust = clamp(0.5 * (samples - 2.0), 0.0, 1.0);
    return exp2(mix(log2(0.25 * first_steepness()), log2(measured), trust));
}

// (1 - u) / (1 + k u), where u is the squared error over its limit; 0 from u = 1 on.
float match_score(float u, float k) {
    return mix(0.0, (1.0 - u) / (1.0 + k * u), is_less(u, 1.0));
}

// -d match_score / du. Least squares with these weights has the same stationary points as the score.
float match_weight(float u, float k) {
    float denominator = 1.0 + k * u;
    return (1.0 + k) / (denominator * denominator);
}
