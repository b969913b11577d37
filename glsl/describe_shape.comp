// describe_shape.comp: affine shape adaptation (Mikolajczyk and Schmid 2004, section 3).
// Dispatch: any number of groups, which take one keypoint at a time.
// Reads:    keypoints[], the Gaussian levels.
// Writes:   their shapes.
// The frame is reshaped until the gradients in it have the same second moment in all directions.
// Its area and centre stay, and its axes stay within MAX_STRETCH of each other.
#include "extract_bands.glsl"
#include "describe_patch.glsl"
#include "describe_shortlist.glsl"

layout(local_size_x = 32) in;

const int SIDE = 20, PADDED = SIDE + 2;
const float SPACING = 2.0 * 2.5 * WINDOW / float(SIDE);  // in sigmas; WINDOW is the Gaussian's

shared float samples[PADDED * PADDED];
shared vec3 addends[32];

// The second moment matrix as xx, xy, yy. Every thread gets the same.
vec3 second_moments(View view, vec2 offset, mat2 frame, int level) {
    int thread = int(gl_LocalInvocationIndex);
    for (int i = thread; i < PADDED * PADDED; i += 32) {
        vec2 place = vec2(i % PADDED, i / PADDED) - 0.5 * float(PADDED - 1);
        samples[i] = read_point(view, offset + frame * place, level);
    }
    barrier();
    vec3 sum = vec3(0);
    for (int i = thread; i < SIDE * SIDE; i += 32) {
        vec2 place = vec2(i % SIDE, i / SIDE) - 0.5 * float(SIDE - 1);
        int at = (i / SIDE + 1) * PADDED + i % SIDE + 1;
        vec2 slope = vec2(samples[at + 1] - samples[at - 1], samples[at + PADDED] - samples[at - PADDED]);
        float weight = exp(dot(place, place) * (-0.5 * SPACING * SPACING / (WINDOW * WINDOW)));
        if (is_inside(view, offset + frame * place)) sum += weight * slope.xxy * slope.xyy;
    }
    addends[thread] = sum;
    barrier();
    sum = vec3(0);
    FOR_FEW(i, 16, sum = sum + addends[2 * i] + addends[2 * i + 1];)
    return sum;
}

// The square root of a symmetric matrix xx, xy, yy, scaled to determinant 1, with the ratio of its
// eigenvalues held to `limit`.
mat2 unit_root(vec3 m, float limit) {
    vec2 skew = vec2(m.x - m.z, 2.0 * m.y) / max(m.x + m.z, 1e-30);
    float most = (limit * limit - 1.0) / (limit * limit + 1.0);
    skew *= most / max(length(skew), most);
    float area = sqrt(1.0 - dot(skew, skew));
    mat2 root = mat2(1.0 + area + skew.x, skew.y, skew.y, 1.0 + area - skew.x);
    return root * inversesqrt(determinant(root));
}

// The same axes, with their ratio raised to the power SHARE. Noise makes round blobs oval, so a
// ratio whose logarithm is not well over NOISE takes a lower power.
mat2 eased(mat2 shape) {
    float half_trace = max(0.5 * (shape[0][0] + shape[1][1]), 1.0);
    float long_axis = half_trace + sqrt(half_trace * half_trace - 1.0);
    float measured = 2.0 * log(long_axis), share = SHARE;
    if (NOISE > 0.0) share *= measured * measured / (measured * measured + NOISE * NOISE);
    mat2 ellipse = shape * shape;
    return unit_root(vec3(ellipse[0], ellipse[1][1]), max(pow(long_axis, 2.0 * share), 1.001));
}

void adapt(uint index) {
    Keypoint keypoint = keypoints[index];
    View view = view_from(keypoint.octave, keypoint.pixel);

    mat2 shape = mat2(1);
    for (int iteration = 0; iteration < ITERATIONS; ++iteration) {
        mat2 frame = shape * (SPACING * keypoint.sigma);
        vec3 m = second_moments(view, keypoint.offset, frame, max(keypoint.level - FINER, 0));
        shape *= unit_root(vec3(m.z, -m.y, m.x), MAX_STRETCH);  // the inverse's
        mat2 ellipse = shape * transpose(shape);
        shape = unit_root(vec3(ellipse[0], ellipse[1][1]), MAX_STRETCH);
    }
    if (SHARE < 1.0 || NOISE > 0.0) shape = eased(shape);
    if (gl_LocalInvocationIndex == 0u) keypoints[index].shape = vec4(shape[0], shape[1]);
}

void main() {
    FOR_THIS_GROUPS_ITEMS(place, listed_count()) adapt(listed(place));
}
