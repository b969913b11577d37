// describe_patch.glsl: reading the image around a keypoint, in the keypoint's own frame.
#include "extract_keypoint.glsl"
#include "extract_levels.glsl"

// An octave as seen from a keypoint's pixel.
struct View {
    vec2 pixel;      // in the texture
    vec2 low, high;  // the octave's first and last pixel, counted from there
};

View view_from(int octave, ivec2 pixel) {
    return View(
        vec2(plan.octaves[octave].corner + pixel),
        vec2(-pixel), vec2(plan.octaves[octave].size - 1 - pixel));
}

bool is_inside(View view, vec2 point) {
    return point == clamp(point, view.low, view.high);
}

// Whether the square that a frame makes of [-1, 1] x [-1, 1] lies well inside.
bool is_clear(View view, vec2 centre, mat2 frame) {
    vec2 reach = abs(frame[0]) + abs(frame[1]) + 1.0;
    return is_inside(view, centre - reach) && is_inside(view, centre + reach);
}

// Bilinear. The sampler's own filter has 8-bit weights that depend on the texture's size, and
// results must not.
float interpolate(View view, vec2 whole, vec2 point, int level) {
    vec4 four = quad(view.pixel + whole, level);
    vec2 part = point - whole, rows = fma(part.xx, four.yw - four.xz, four.xz);
    return fma(part.y, rows.y - rows.x, rows.x);
}

// Anywhere, with the edges repeated.
float read_point(View view, vec2 point, int level) {
    point = clamp(point, view.low, view.high);
    return interpolate(view, min(floor(point), view.high - 1.0), point, level);
}

// atan2(v.y, v.x) in turns, from -0.5 to 0.5, within 2e-6 (Abramowitz and Stegun 4.4.47).
float direction(vec2 v) {
    vec2 size = abs(v);
    float t = min(size.x, size.y) / max(max(size.x, size.y), 1e-30), s = t * t;
    const vec4 c = vec4(-0.3302995, 0.1801410, -0.0851330, 0.0208351) / TURN;
    float turns = t * (0.9998660 / TURN + s * (c.x + s * (c.y + s * (c.z + s * c.w))));
    turns = size.y > size.x ? 0.25 - turns : turns;
    turns = v.x < 0.0 ? 0.5 - turns : turns;
    return v.y < 0.0 ? -turns : turns;
}
