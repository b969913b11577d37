// describe_score.glsl: what a cap ranks a keypoint's features by, strongest angle first.
// It is always positive. `slope` is the sum of the orientation votes: about 3 in ordinary texture,
// and 0.15 in noise. `agreement` is the highest bin's share of them.
#include "extract_keypoint.glsl"

// Sigmas to the nearest edge. A descriptor that the edge cuts differs from that in another view.
float room(Keypoint keypoint) {
    vec2 before = vec2(keypoint.pixel) + keypoint.offset;
    vec2 after = vec2(plan.octaves[keypoint.octave].size - 1 - keypoint.pixel) - keypoint.offset;
    return min(min(before.x, before.y), min(after.x, after.y)) / keypoint.sigma;
}

// The factors of BY_SCORE that detection knows. A blob is found again if it is large and round.
// A higher power of the scale would give more matches on grass and leaves, and less exact positions
// on buildings.
float blob_score(Keypoint keypoint, float strength, float scale) {
    strength *= pow(scale, 1.25) / pow(keypoint.edginess, 0.25);
    return MARGIN > 0.0 ? strength * clamp(room(keypoint) / max(MARGIN, 1e-9), 0.1, 1.0) : strength;
}

// What no score of a keypoint exceeds, whatever its shape and votes turn out to be.
float score_bound(Keypoint keypoint) {
    float strength = max(abs(keypoint.response), 1e-20);
    float scale = keypoint.sigma * plan.octaves[keypoint.octave].pixel_size;
#if BY_SCORE
    // A blob has a slope of its own, in step with its contrast, and that slope points all ways.
    // So (slope + SLOPE_FLOOR) / agreement is at least this, for all but one keypoint in a thousand
    // in photos. The score of that one is lowered to the bound, by a tenth at most.
    float least_ratio = 8.0 + 380.0 * strength / (exp2(1.0 / float(LEVELS)) - 1.0);
    return blob_score(keypoint, strength, scale) * pow(least_ratio, -0.75) / pow(2.0, 1.5);
#elif BY_SCALE
    return scale;
#else
    return strength;
#endif
}

vec4 score(Keypoint keypoint, float slope, float agreement) {
    float strength = max(abs(keypoint.response), 1e-20);
    float scale = keypoint.sigma * plan.octaves[keypoint.octave].pixel_size;
    float stretch = dot(keypoint.shape, keypoint.shape);  // 2 for a circle
#if BY_SCORE && EARLY_SCORE  // that of version 0.1.0, so that its collections can be added to
    strength *= pow(scale / (slope + 0.3), 0.75);
    strength *= inversesqrt(keypoint.edginess * stretch);
    return strength * vec4(1, vec3(0.6));
#elif BY_SCORE
    // It should also stand out from the gradients around it, and have one clear direction, which
    // grass and leaves lack. Standing out spreads the budget over regions of low contrast, too.
    // SLOPE_FLOOR keeps noise in flat regions from standing out.
    const float SLOPE_FLOOR = 0.6;
    strength = blob_score(keypoint, strength, scale) / pow(stretch, 1.5);
    strength *= pow(max(agreement, 0.01) / (slope + SLOPE_FLOOR), 0.75);
#if SHORTLIST
    strength = min(strength, keypoint.scores.x);
#endif
    return strength * vec4(1, vec3(FURTHER));  // further angles add no new position
#elif BY_SCALE
    return vec4(scale);
#else
    return vec4(strength);
#endif
}
