// geometry_solvers.glsl: the minimal solvers, one for each MODEL.
// solve() fits a model to the SAMPLE matches in `drawn`, and returns false if they allow none.
// One thread solves one sample. Where there are several solutions it takes one at random, so that
// every thread then has exactly one model to score.
#include "geometry_models.glsl"

vec4 drawn[SAMPLE];  // normalised
uint random_state;

uint random_below(uint end) {
    uint high, low;
    umulExtended(hashed(++random_state), end, high, low);
    return high;
}

float random_fraction() {
    return float(random_below(65536u)) / 65536.0;
}

vec3 first_point(int i) { return vec3(drawn[i].xy, 1); }
vec3 second_point(int i) { return vec3(drawn[i].zw, 1); }

#if MODEL == TRANSLATION
bool solve(out Model model) {
    model = model_of(mat3(1, 0, 0, 0, 1, 0, drawn[0].zw - drawn[0].xy, 1));
    return true;
}

#elif MODEL <= SIMILARITY
// As complex numbers, rotation and scale are the ratio (q1 - q0) / (p1 - p0). The midpoints correspond.
bool solve(out Model model) {
    vec4 side = drawn[1] - drawn[0], middle = drawn[0] + 0.5 * side;
    vec2 ratio = vec2(dot(side.xy, side.zw), side.x * side.w - side.y * side.z) / dot(side.xy, side.xy);
    if (MODEL == RIGID) ratio = normalize(ratio);
    mat2 linear = mat2(ratio, -ratio.y, ratio.x);
    model = model_of(mat3(linear[0], 0, linear[1], 0, middle.zw - linear * middle.xy, 1));
    return min(dot(side.xy, side.xy), dot(side.zw, side.zw)) > 1e-8;
}

#elif MODEL == AFFINE
// The linear part maps two sides of the first image's triangle onto those of the second's.
bool solve(out Model model) {
    vec4 u = drawn[1] - drawn[0], v = drawn[2] - drawn[0];
    mat2 from = mat2(u.xy, v.xy), to = mat2(u.zw, v.zw), linear = to * inverse(from);
    model = model_of(mat3(linear[0], 0, linear[1], 0, drawn[0].zw - linear * drawn[0].xy, 1));
    return min(abs(determinant(from)), abs(determinant(to))) > 1e-6;
}

#elif MODEL == HOMOGRAPHY
// With P = (p0 p1 p2) and Q = (q0 q1 q2), every H = Q diag(factors) inverse(P) maps the first three
// points. The fourth decides: factors = inverse(Q) q3 / inverse(P) p3, element by element. Cofactors
// stand in for the inverses, since H has no scale. No three points may lie on a line, and all must
// lie on the same side of the horizon.
bool solve(out Model model) {
    mat3 from = mat3(first_point(0), first_point(1), first_point(2));
    mat3 to = mat3(second_point(0), second_point(1), second_point(2));
    vec3 before = first_point(3) * cofactors(from), after = second_point(3) * cofactors(to);
    vec3 factors = after / before;
    mat3 matrix = unit(mat3(factors.x * to[0], factors.y * to[1], factors.z * to[2]) * transpose(cofactors(from)));
    matrix *= sign((matrix * first_point(3)).z);
    model = model_of(matrix);
    vec3 depths = vec3(matrix[0].z, matrix[1].z, matrix[2].z) * from, areas = min(abs(before), abs(after));
    return all(greaterThan(depths, vec3(0))) && all(greaterThan(areas, vec3(1e-6)));
}

#elif MODEL == FUNDAMENTAL
// The real roots of x^3 + a x^2 + b x + c, in closed form (Numerical Recipes, section 5.6) and then
// polished by two steps of Newton's method. A single real root is given three times.
vec3 cubic_roots(float a, float b, float c) {
    float q = (a * a - 3.0 * b) / 9.0, r = (a * (2.0 * a * a - 9.0 * b) + 27.0 * c) / 54.0;
    float discriminant = r * r - q * q * q;
    vec3 x;
    if (discriminant < 0.0) {
        x = -2.0 * sqrt(q) * cos((atan(sqrt(-discriminant), r) + vec3(0, 6.2831853, -6.2831853)) / 3.0);
    } else {
        float root = (r > 0.0 ? -1.0 : 1.0) * pow(abs(r) + sqrt(discriminant), 1.0 / 3.0);
        x = vec3(root + q / root);
    }
    x -= a / 3.0;
    for (int i = 0; i < 2; ++i) x -= (((x + a) * x + b) * x + c) / ((3.0 * x + 2.0 * a) * x + b);
    return x;
}

// The oriented epipolar constraint (Chum, Werner and Matas, ICPR 2004): with the second image's
// epipole e, (e x q) . F p has one sign for all points in front of both cameras.
bool is_oriented(mat3 matrix) {
    mat3 c = cofactors(matrix);
    vec3 epipole = c * vec3(0.53, 0.31, 0.79);  // each column is a multiple of e, so any mix will do
    float sides = 0.0;
    for (int i = 0; i < 7; ++i) sides += sign(dot(cross(epipole, second_point(i)), matrix * first_point(i)));
    return abs(sides) == 7.0;
}

// The seven-point method (HZ, chapter 11).
// 1. Each match says <q p', F> = 0, so F is orthogonal to seven matrices. Gram-Schmidt on those and
//    on two arbitrary ones turns the last two into a basis A, B of the null space, with no pivoting.
// 2. F = x A + B must have rank 2: x^3 det A + x^2 <cof A, B> + x <A, cof B> + det B = 0.
// 3. Starting from a random root, take the first whose F is oriented.
bool solve(out Model model) {
    mat3 basis[9];
    for (int i = 0; i < 7; ++i) basis[i] = outerProduct(second_point(i), first_point(i));
    basis[7] = mat3(0.3, -0.7, 0.2, 0.9, 0.1, -0.5, -0.4, 0.8, 0.6);
    basis[8] = mat3(-0.6, 0.2, 0.9, 0.4, 0.7, 0.3, -0.8, -0.1, 0.5);
    // Unrolled by macros, so that every index is a constant and the basis stays in registers.
#define REMOVE(j) if (j > done) basis[j] -= inner(basis[j], basis[done]) * basis[done];
#define DO_ROW(i) { \
    const int done = i; basis[i] = unit(basis[i]); \
    REMOVE(1) REMOVE(2) REMOVE(3) REMOVE(4) REMOVE(5) REMOVE(6) REMOVE(7) REMOVE(8) }
    DO_ROW(0) DO_ROW(1) DO_ROW(2) DO_ROW(3) DO_ROW(4) DO_ROW(5) DO_ROW(6) DO_ROW(7) DO_ROW(8)

    mat3 a = basis[7], b = basis[8];  // the larger determinant leads, since the cubic is divided by it
    if (abs(determinant(b)) > abs(determinant(a))) a = basis[8], b = basis[7];
    vec3 coefficients = vec3(inner(cofactors(a), b), inner(a, cofactors(b)), determinant(b)) / determinant(a);
    vec3 roots = cubic_roots(coefficients.x, coefficients.y, coefficients.z);
    uint skipped = random_below(3u);
    bool found = false;
    model = model_of(a);
    for (uint i = 0u; i < 3u + skipped && !found; ++i, roots = roots.yzx) {
        model.matrix = unit(roots.x * a + b);
        found = i >= skipped && is_oriented(model.matrix);
    }
    return found;
}

// F = [e]x H, from a plane's homography and the first two matches, which lie off the plane (Chum,
// Werner and Matas, CVPR 2005). The epipole e is where their lines H p x q meet. If nothing lies off
// the plane then any epipole fits, and a tiny constant supplies one.
Model plane_and_parallax(mat3 plane) {
    vec3 first = cross(plane * first_point(0), second_point(0)), second = cross(plane * first_point(1), second_point(1));
    return model_of(unit(skew(normalize(cross(first, second) + vec3(1e-15, 0, 0))) * plane));
}

#else
vec3 first_rays[5], second_rays[5];

// An orthonormal basis whose third axis is `forward`.
mat3 axes_along(vec3 forward) {
    forward = normalize(forward);
    vec3 down = normalize(cross(forward, vec3(1, 0, 0)));
    return mat3(cross(down, forward), down, forward);
}

// A random starting pose. The second camera is placed to see the sample in the same direction, with
// the same roll and at the same size as the first. It then orbits the sample by a random angle, whose
// range is tuned.
void guess_pose(out mat3 rotation, out vec3 translation) {
    vec3 first_sum = vec3(0), second_sum = vec3(0);
    for (int i = 0; i < 5; ++i) first_sum += first_rays[i], second_sum += second_rays[i];
    mat3 from = axes_along(first_sum), to = axes_along(second_sum);
    vec2 roll = vec2(1e-20, 0), sizes = vec2(1e-20);
    for (int i = 0; i < 5; ++i) {
        vec2 a = (first_rays[i] * from).xy, b = (second_rays[i] * to).xy;
        roll += vec2(dot(a, b), a.x * b.y - a.y * b.x), sizes += vec2(dot(a, a), dot(b, b));
    }
    roll /= abs(roll.x) + abs(roll.y), roll = normalize(roll);
    float azimuth = 6.2831853 * random_fraction(), angle = 0.05 + 1.5 * random_fraction();
    mat3 orbit = rotation_by(angle * vec3(cos(azimuth), sin(azimuth), 0));
    rotation = to * orbit * mat3(roll, 0, -roll.y, roll.x, 0, 0, 0, 1) * transpose(from);
    translation = normalize(to * (vec3(0, 0, sqrt(sizes.x / sizes.y)) - orbit[2]));
}

// Takes one step of Newton's method on the five epipolar constraints r = (a x b) . t = 0, where a is
// the first ray rotated by R and b the second. Returns the largest |r| before the step.
// The step makes R into (I + [w]x) R and t into t + d, so dr/dw = a x (b x t) and dr/dd = a x b.
// Its six equations are solved by block elimination:
// 1. The first three constraints are W' w + D' d = -r, where the columns of W and D are their
//    derivatives. So w = -inverse(W') (r + D' d).
// 2. With that w, the fourth becomes (dr3/dd - D u) . d = u . r - r3, where u = inverse(W) dr3/dw.
//    The fifth is alike, with v. With t . d = 0, which keeps |t| = 1, they give d, and d gives w.
// 3. The step is shortened to at most 0.5, a tuned length, since the guess may be far off.
float improve_pose(inout mat3 rotation, inout vec3 translation) {
    vec3 by_w[5], by_d[5];
    float residuals[5], largest = 0.0;
    for (int i = 0; i < 5; ++i) {
        vec3 a = rotation * first_rays[i], b = second_rays[i];
        by_w[i] = cross(a, cross(b, translation)), by_d[i] = cross(a, b);
        residuals[i] = dot(by_d[i], translation), largest = max(largest, abs(residuals[i]));
    }
    mat3 inverse_by_w = inverse(mat3(by_w[0], by_w[1], by_w[2]));
    mat3 first_by_d = mat3(by_d[0], by_d[1], by_d[2]);
    vec3 first_three = vec3(residuals[0], residuals[1], residuals[2]);
    vec3 u = inverse_by_w * by_w[3], v = inverse_by_w * by_w[4];
    vec3 right_side = vec3(dot(u, first_three) - residuals[3], dot(v, first_three) - residuals[4], 0);
    vec3 d = right_side * inverse(mat3(by_d[3] - first_by_d * u, by_d[4] - first_by_d * v, translation));
    vec3 w = -(first_three + d * first_by_d) * inverse_by_w;
    float step_length = min(0.5 / max(length(w), length(d)), 1.0);
    rotation = rotation_by(step_length * w) * rotation;
    translation = normalize(translation + step_length * d);
    return largest;
}

// The five-point problem, by iteration (after Botterill, Mills and Green, DICTA 2011, who use
// Levenberg-Marquardt). It stays in registers and in float32, which the usual polynomial of degree
// ten would not. An unknown focal length is drawn at random, from 1/4 to 2.8 times the guess.
bool solve(out Model model) {
    float focal = MODEL == SHARED_FOCAL ? exp2(3.5 * random_fraction() - 2.0) : 1.0;
    for (int i = 0; i < 5; ++i) {
        first_rays[i] = normalize(vec3(drawn[i].xy, focal));
        second_rays[i] = normalize(vec3(drawn[i].zw, focal));
    }
    mat3 rotation;
    vec3 translation;
    guess_pose(rotation, translation);
    float largest = 1.0;
    for (int i = 0; i < 12 && largest > 1e-6; ++i) largest = improve_pose(rotation, translation);

    float depth_sum = 0.0;  // has the sign of the points' depths, which decides between t and -t
    for (int i = 0; i < 5; ++i) {
        vec3 a = rotation * first_rays[i], b = second_rays[i];
        depth_sum += dot(cross(a + b, translation), cross(a, b));
    }
    model = model_of_pose(rotation, depth_sum < 0.0 ? -translation : translation, focal);
    return is_less(largest, 1e-4);
}
#endif
