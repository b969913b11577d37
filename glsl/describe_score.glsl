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

vec4 score(Keypoint keypoint, float slope, float agreement) {
    float strength = max(abs(keypoint.response), 1e-20);
    float scale = keypoint.sigma * plan.octaves[keypoint.octave].pixel_size;
    float stretch = dot(keypoint.shape, keypoint.shape);  // 2 for a circle
#if BY_SCORE && EARLY_SCORE  // that of version 0.1.0, so that its collections can be added to
    strength *= pow(scale / (slope + 0.3), 0.75);
    strength *= inversesqrt(keypoint.edginess * stretch);
    return strength * vec4(1, vec3(0.6));
#elif BY_SCORE
    // A blob is found again if it is large and round, stands out from the gradients around it, and
    // has one clear direction, which grass and leaves lack. A higher power of the scale would give
    // more matches on those, and less exact positions on buildings. Standing out also spreads the
    // budget over regions of low contrast. SLOPE_FLOOR keeps noise in flat regions from standing out.
    const float SLOPE_FLOOR = 0.6;
    strength *= pow(scale, 1.25) * pow(max(agreement, 0.01) / (slope + SLOPE_FLOOR), 0.75);
    strength /= pow(keypoint.edginess, 0.25) * pow(stretch, 1.5);
    if (MARGIN > 0.0) strength *= clamp(room(keypoint) / max(MARGIN, 1e-9), 0.1, 1.0);
    return strength * vec4(1, vec3(FURTHER));  // further angles add no new position
#elif BY_SCALE
    return vec4(scale);
#else
    return vec4(strength);
#endif
}
