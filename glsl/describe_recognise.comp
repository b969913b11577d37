// describe_recognise.comp: tells which of the caller's keypoints detection found at this level.
// Dispatch: one thread for each keypoint.
// Reads:    keypoints[], the Gaussian levels.
// Writes:   the response of each keypoint that the quadratic fit reproduces.
// The fit may move a keypoint's scale by over half a level, so the scale alone does not tell which
// level it was found in and described from. The host lists it for both levels beside its scale.
#include "detect_fit.glsl"
#include "extract_bands.glsl"
#include "extract_keypoint.glsl"

layout(local_size_x = 64) in;

const float TOLERANCE = 0.01;  // in pixels and levels: more than float32 loses of a position

void main() {
    uint index = group_number() * 64u + gl_LocalInvocationIndex;
    if (index >= stored_keypoints()) return;
    Keypoint keypoint = keypoints[index];
    if (keypoint.level < 1 || keypoint.level > LEVELS) return;

    float rise = float(LEVELS) * log2(keypoint.sigma / BASE_SIGMA) - float(keypoint.level);
    ivec2 last = max(plan.octaves[keypoint.octave].size - 2, 1);
    for (int corner = 0; corner < 4; ++corner) {
        ivec2 step = ivec2(corner % 2, corner / 2) - ivec2(lessThan(keypoint.offset, vec2(0)));
        ivec2 pixel = clamp(keypoint.pixel + step, ivec2(1), last);
        Cube dog = read_cube(keypoint.octave, pixel, keypoint.level);
        vec3 offset = peak_offset(dog);
        vec3 wanted = vec3(vec2(keypoint.pixel - pixel) + keypoint.offset, rise);
        if (offset != vec3(0) && all(lessThan(abs(offset - wanted), vec3(TOLERANCE))))
            keypoints[index].response = response_at(dog, offset);
    }
}
