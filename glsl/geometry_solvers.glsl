// geometry_solvers.glsl: a model through the SAMPLE matches in `drawn`, or false if they allow none.
// One thread solves one sample. Where there are several solutions it takes one at random, so that
// all threads then score one model.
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

#if MODEL == SIMILARITY
bool solve(out Model model) {
    vec4 side = drawn[1] - drawn[0];
    vec2 turn = vec2(dot(side.xy, side.zw), side.x * side.w - side.y * side.z) / dot(side.xy, side.xy);
    mat2 linear = mat2(turn, -turn.y, turn.x);
    model = model_of(mat3(linear[0], 0, linear[1], 0, drawn[0].zw - linear * drawn[0].xy, 1));
    return min(dot(side.xy, side.xy), dot(side.zw, side.zw)) > 1e-8;
}

#elif MODEL == AFFINE
bool solve(out Model model) {
    vec4 u = drawn[1] - drawn[0], v = drawn[2] - drawn[0];
    mat2 from = mat2(u.xy, v.xy), to = mat2(u.zw, v.zw), linear = to * inverse(from);
    model = model_of(mat3(linear[0], 0, linear[1], 0, drawn[0].zw - linear * drawn[0].xy, 1));
    return min(abs(determinant(from)), abs(determinant(to))) > 1e-6;
}

#elif MODEL == HOMOGRAPHY
// The map between two projective bases. No point may cross the horizon, or lie on a line of two others.
bool solve(out Model model) {
    mat3 from = mat3(first_point(0), first_point(1), first_point(2));
    mat3 to = mat3(second_point(0), second_point(1), second_point(2));
    vec3 before = first_point(3) * cofactors(from), after = second_point(3) * cofactors(to);
    vec3 stretch = after / before;
    mat3 matrix = unit(mat3(stretch.x * to[0], stretch.y * to[1], stretch.z * to[2]) * transpose(cofactors(from)));
    matrix *= sign((matrix * first_point(3)).z);
    model = model_of(matrix);
    vec3 depths = vec3(matrix[0].z, matrix[1].z, matrix[2].z) * from, areas = min(abs(before), abs(after));
    return all(greaterThan(depths, vec3(0))) && all(greaterThan(areas, vec3(1e-6)));
}

#elif MODEL == FUNDAMENTAL
// The roots of x^3 + a x^2 + b x + c. A single real root stands thrice.
vec3 cubic_roots(float a, float b, float c) {
    float q = (a * a - 3.0 * b) / 9.0, r = (a * (2.0 * a * a - 9.0 * b) + 27.0 * c) / 54.0;
    float excess = r * r - q * q * q;
    vec3 x;
    if (excess < 0.0) {
        x = -2.0 * sqrt(q) * cos((atan(sqrt(-excess), r) + vec3(0, 6.2831853, -6.2831853)) / 3.0);
    } else {
        float root = (r > 0.0 ? -1.0 : 1.0) * pow(abs(r) + sqrt(excess), 1.0 / 3.0);
        x = vec3(root + q / root);
    }
    x -= a / 3.0;
    for (int i = 0; i < 2; ++i) x -= (((x + a) * x + b) * x + c) / ((3.0 * x + 2.0 * a) * x + b);
    return x;
}

// All points must lie on the same side of the cameras (Chum, Werner and Matas 2004).
bool is_oriented(mat3 matrix) {
    mat3 c = cofactors(matrix);
    vec3 epipole = c * vec3(0.53, 0.31, 0.79);  // each column is a multiple of it
    float sides = 0.0;
    for (int i = 0; i < 7; ++i) sides += sign(dot(cross(epipole, second_point(i)), matrix * first_point(i)));
    return abs(sides) == 7.0;
}

// The seven-point method. Gram-Schmidt finds the two free directions, and needs no pivoting.
bool solve(out Model model) {
    mat3 basis[9];
    for (int i = 0; i < 7; ++i) basis[i] = outerProduct(second_point(i), first_point(i));
    basis[7] = mat3(0.3, -0.7, 0.2, 0.9, 0.1, -0.5, -0.4, 0.8, 0.6);
    basis[8] = mat3(-0.6, 0.2, 0.9, 0.4, 0.7, 0.3, -0.8, -0.1, 0.5);
#define REMOVE(j) if (j > done) basis[j] -= inner(basis[j], basis[done]) * basis[done];
#define DO_ROW(i) { \
    const int done = i; basis[i] = unit(basis[i]); \
    REMOVE(1) REMOVE(2) REMOVE(3) REMOVE(4) REMOVE(5) REMOVE(6) REMOVE(7) REMOVE(8) }
    DO_ROW(0) DO_ROW(1) DO_ROW(2) DO_ROW(3) DO_ROW(4) DO_ROW(5) DO_ROW(6) DO_ROW(7) DO_ROW(8)

    mat3 a = basis[7], b = basis[8];  // det(x a + b) = 0, with the larger determinant leading
    if (abs(determinant(b)) > abs(determinant(a))) a = basis[8], b = basis[7];
    vec3 terms = vec3(inner(cofactors(a), b), inner(a, cofactors(b)), determinant(b)) / determinant(a);
    vec3 roots = cubic_roots(terms.x, terms.y, terms.z);
    uint skipped = random_below(3u);
    bool found = false;
    model = model_of(a);
    for (uint i = 0u; i < 3u + skipped && !found; ++i, roots = roots.yzx) {
        model.matrix = unit(roots.x * a + b);
        found = i >= skipped && is_oriented(model.matrix);
    }
    return found;
}

// From a plane's homography and the first two matches, which lie off it (Chum, Werner and Matas
// 2005). If nothing lies off the plane then any epipole fits, and a tiny constant supplies one.
Model plane_and_parallax(mat3 plane) {
    vec3 first = cross(plane * first_point(0), second_point(0)), second = cross(plane * first_point(1), second_point(1));
    return model_of(unit(skew(normalize(cross(first, second) + vec3(1e-15, 0, 0))) * plane));
}

#else
vec3 first_rays[5], second_rays[5];

// Axes whose third is `forward`.
mat3 axes_along(vec3 forward) {
    forward = normalize(forward);
    vec3 down = normalize(cross(forward, vec3(1, 0, 0)));
    return mat3(cross(down, forward), down, forward);
}

// The second camera is first turned and moved to see the sample at the same place, angle and size
// as the first does. It then goes round the sample by a random arc.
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
    float heading = 6.2831853 * random_fraction(), arc = 0.05 + 1.5 * random_fraction();
    mat3 orbit = rotation_by(arc * vec3(cos(heading), sin(heading), 0));
    rotation = to * orbit * mat3(roll, 0, -roll.y, roll.x, 0, 0, 0, 1) * transpose(from);
    translation = normalize(to * (vec3(0, 0, sqrt(sizes.x / sizes.y)) - orbit[2]));
}

// One step of Newton's method on the five epipolar constraints. Returns the largest of them before
// it. Three constraints give the turn for any shift; the others, and the unit length, the shift.
float improve_pose(inout mat3 rotation, inout vec3 translation) {
    vec3 by_turn[5], by_shift[5];
    float residuals[5], largest = 0.0;
    for (int i = 0; i < 5; ++i) {
        vec3 a = rotation * first_rays[i], b = second_rays[i];
        by_turn[i] = cross(a, cross(b, translation)), by_shift[i] = cross(a, b);
        residuals[i] = dot(by_shift[i], translation), largest = max(largest, abs(residuals[i]));
    }
    mat3 undo = inverse(mat3(by_turn[0], by_turn[1], by_turn[2])), shifts = mat3(by_shift[0], by_shift[1], by_shift[2]);
    vec3 first_three = vec3(residuals[0], residuals[1], residuals[2]), u = undo * by_turn[3], v = undo * by_turn[4];
    vec3 rest = vec3(dot(u, first_three) - residuals[3], dot(v, first_three) - residuals[4], 0);
    vec3 shift = rest * inverse(mat3(by_shift[3] - shifts * u, by_shift[4] - shifts * v, translation));
    vec3 turn = -(first_three + shift * shifts) * undo;
    float caution = min(0.5 / max(length(turn), length(shift)), 1.0);
    rotation = rotation_by(caution * turn) * rotation;
    translation = normalize(translation + caution * shift);
    return largest;
}

// The five-point problem, by iteration (after Botterill, Mills and Green 2011): it stays in
// registers and in float32, which a polynomial of degree ten would not.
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

    float ahead = 0.0;
    for (int i = 0; i < 5; ++i) {
        vec3 a = rotation * first_rays[i], b = second_rays[i];
        ahead += dot(cross(a + b, translation), cross(a, b));
    }
    model = posed(rotation, ahead < 0.0 ? -translation : translation, focal);
    return largest < 1e-4;
}
#endif
