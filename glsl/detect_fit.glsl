// detect_fit.glsl: the quadratic that fits the DoG around a pixel (Lowe 2004, section 4).
#include "extract_levels.glsl"
#include "extract_remainders.glsl"

// The DoG around a pixel, as [x + 1][y + 1] in each of three levels.
struct Cube {
    mat3 below, here, above;
    float intensity;
};

mat3 read_square(int octave, ivec2 pixel, int level) {
    vec2 centre = vec2(plan.octaves[octave].corner + pixel);
    vec4 a = quad(centre - 1.0, level), b = quad(centre + vec2(0, -1), level);
    vec4 c = quad(centre + vec2(-1, 0), level), d = quad(centre, level);
#define COLUMN(x, texels) refined(texels, octave, pixel + ivec2(x, -1), pixel.y + 1, level)
    return mat3(COLUMN(-1, vec3(a.xz, c.z)), COLUMN(0, vec3(a.yw, c.w)), COLUMN(1, vec3(b.yw, d.w)));
}

Cube read_cube(int octave, ivec2 pixel, int level) {
    mat3 a = read_square(octave, pixel, level - 1), b = read_square(octave, pixel, level);
    mat3 c = read_square(octave, pixel, level + 1), d = read_square(octave, pixel, level + 2);
    return Cube(b - a, c - b, d - c, b[1][1]);
}

vec3 gradient(Cube dog) {
    vec3 ahead = vec3(dog.here[2][1], dog.here[1][2], dog.above[1][1]);
    return 0.5 * (ahead - vec3(dog.here[0][1], dog.here[1][0], dog.below[1][1]));
}

mat3 hessian(Cube dog) {
    mat3 here = dog.here, rise = dog.above - dog.below;
    float xx = here[2][1] + here[0][1] - 2.0 * here[1][1];
    float yy = here[1][2] + here[1][0] - 2.0 * here[1][1];
    float ss = dog.above[1][1] + dog.below[1][1] - 2.0 * here[1][1];
    float xy = 0.25 * (here[2][2] + here[0][0] - here[0][2] - here[2][0]);
    float xs = 0.25 * (rise[2][1] - rise[0][1]), ys = 0.25 * (rise[1][2] - rise[1][0]);
    return mat3(xx, xy, xs, xy, yy, ys, xs, ys, ss);
}

// Where the fitted quadratic peaks; zero if it has no single peak.
vec3 peak_offset(Cube dog) {
    mat3 h = hessian(dog);
    mat3 adjugate = mat3(cross(h[1], h[2]), cross(h[2], h[0]), cross(h[0], h[1]));
    float determinant = dot(h[0], adjugate[0]);
    return abs(determinant) > 1e-30 ? adjugate * gradient(dog) / -determinant : vec3(0);
}

float response_at(Cube dog, vec3 offset) {
    return dog.here[1][1] + 0.5 * dot(gradient(dog), offset);
}
