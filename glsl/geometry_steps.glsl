// geometry_steps.glsl: each model's parameters, of which there are at most nine, held in a mat3.
#include "geometry_models.glsl"

// One residual in pixels, and its derivatives.
struct Linearised {
    float residual;
    mat3 slopes;
};

#if EPIPOLAR
// The vector whose dot product with v is inner(m, skew(v)).
vec3 axial(mat3 m) {
    return vec3(m[1][2] - m[2][1], m[2][0] - m[0][2], m[0][1] - m[1][0]);
}

// The Sampson distance, with its sign.
Linearised linearise(Model model, vec4 points, vec4 scale, int axis) {
    vec3 p = vec3(points.xy, 1), q = vec3(points.zw, 1), line = model.matrix * p;
    vec4 slope = vec4((q * model.matrix).xy, line.xy) * scale;
    float per_pixel = inversesqrt(dot(slope, slope)), residual = dot(q, line) * per_pixel;
    slope *= scale * residual * per_pixel;
    mat3 by_element = (outerProduct(q - vec3(slope.zw, 0), p) - outerProduct(q, vec3(slope.xy, 0))) * per_pixel;
#if HAS_POSE  // a turn, a shift, and the focal length's logarithm
    mat3 to_ray = mat3(1, 0, 0, 0, 1, 0, 0, 0, model.focal), terms = matrixCompMult(by_element, model.matrix);
    mat3 unturned = to_ray * by_element * to_ray * transpose(model.rotation);
    float by_focal = MODEL == SHARED_FOCAL ? dot(terms[2], vec3(1, 1, 2)) + terms[0].z + terms[1].z : 0.0;
    return Linearised(residual, mat3(-axial(skew(model.translation) * unturned), axial(unturned), by_focal, 0, 0));
#else  // the elements, in the directions that keep the determinant zero
    mat3 rank = unit(cofactors(model.matrix));
    return Linearised(residual, by_element - inner(by_element, rank) * rank);
#endif
}

#else
// The transfer error along x or y.
Linearised linearise(Model model, vec4 points, vec4 scale, int axis) {
    vec3 p = vec3(points.xy, 1), image = model.matrix * p;
    vec2 along = vec2(1 - axis, axis) / scale.zw, place = image.xy / image.z;
    mat3 slopes = outerProduct(vec3(along, MODEL == HOMOGRAPHY ? -dot(along, place) : 0.0) / image.z, p);
#if MODEL == SIMILARITY  // the first column stands for the second too
    slopes = mat3(slopes[0] + vec3(slopes[1].y, -slopes[1].x, 0), vec3(0), slopes[2]);
#endif
    return Linearised(dot(along, place - points.zw), slopes);
}
#endif

// Two unit directions, or zeros, in which the parameters are not to move.
void fixed_directions(Model model, out mat3 first, out mat3 second) {
    first = second = mat3(0);
#if HAS_POSE
    first[1] = model.translation;
#elif MODEL >= HOMOGRAPHY
    first = model.matrix;
#endif
#if MODEL == FUNDAMENTAL
    second = unit(cofactors(model.matrix));
#endif
}

Model moved(Model model, mat3 step) {
#if HAS_POSE
    return posed(rotation_by(step[0]) * model.rotation, normalize(model.translation + step[1]), model.focal * exp(step[2].x));
#else
    mat3 matrix = model.matrix + step;
#if MODEL == SIMILARITY
    matrix = mat3(matrix[0], -matrix[0].y, matrix[0].x, 0, matrix[2]);
#elif MODEL == FUNDAMENTAL
    for (int i = 0; i < 3; ++i) {  // Newton's method on the determinant
        mat3 slope = cofactors(matrix);
        matrix -= slope * (determinant(matrix) / inner(slope, slope));
    }
#endif
    return model_of(MODEL >= HOMOGRAPHY ? unit(matrix) : matrix);
#endif
}
