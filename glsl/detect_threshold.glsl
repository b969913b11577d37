// detect_threshold.glsl: the least |DoG| of a keypoint. Darkness adaptivity lowers it in the dark.
#include "extract_plan.glsl"

vec4 threshold_at(vec4 intensity) {
#if DARKNESS_ADAPTIVITY
    return plan.peak_threshold * clamp(2.0 * intensity + 0.1, 0.1, 1.0);
#else
    return vec4(plan.peak_threshold);
#endif
}
