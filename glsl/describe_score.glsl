// describe_score.glsl: what a cap ranks a keypoint's features by, strongest angle first. Always positive.
// `slope` is the sum of the orientation votes: about 3 in ordinary texture, and 0.15 in noise.
#include "extract_keypoint.glsl"

vec4 score(Keypoint keypoint, float slope) {
    float strength = max(abs(keypoint.response), 1e-20);
#if BY_SCORE
    // A blob is found again if it is large, round, and stands out from the gradients around it. That
    // last term also spreads the budget: a region of a quarter the contrast scores 0.6 as much.
    // SLOPE_FLOOR keeps noise in flat regions from standing out. A higher power of the scale would
    // give a few more matches, at less exact positions.
    const float SLOPE_FLOOR = 0.3;
    float scale = keypoint.sigma * plan.octaves[keypoint.octave].pixel_size;
    strength *= pow(scale / (slope + SLOPE_FLOOR), 0.75);
    strength *= inversesqrt(keypoint.edginess * dot(keypoint.shape, keypoint.shape));
    return strength * vec4(1, vec3(0.6));  // they add no new position
#elif BY_SCALE
    return vec4(keypoint.sigma * plan.octaves[keypoint.octave].pixel_size);
#else
    return vec4(strength);
#endif
}
