// register_views.comp: renders what a camera would see of an image from elsewhere.
// Dispatch: one thread for each four pixels of a view's rectangle on the sheet.
// Reads:    source[]: the image's grey values in 0..1, row by row.
// Writes:   sheet[]: a byte a pixel. Where the view shows nothing of the image, `background`.
// A view's pixel covers an ellipse of the source, whose axes are the singular values s of the map's
// Jacobian. Along each the source is blurred by BLUR sqrt(s^2 - 1), so that it does not alias
// (Morel and Yu, ASIFT, SIAM J. Imaging Sciences 2009).

layout(local_size_x = 32, local_size_y = 8) in;
layout(std430, binding = 0) readonly buffer Source { float source[]; };
layout(std430, binding = 1) writeonly buffer Sheet { uint sheet[]; };
layout(std430, binding = 2) writeonly buffer Receipt { uint serial; } receipt;
uniform vec3 to_x, to_y, to_w;  // the rows of the homography from the view's pixels to the source's
uniform ivec2 source_size;
uniform ivec4 rectangle;  // left, top, width and height; the left and the width are multiples of 4
uniform int sheet_width;
uniform float background;
uniform uint serial;

const float BLUR = 0.6;
const float REACH = 2.5, MOST_TAPS = 12.0;  // to each side: in sigmas, and in samples

float bilinear(vec2 position) {
    position = clamp(position, vec2(0), vec2(source_size - 1));
    ivec2 low = ivec2(position), high = min(low + 1, source_size - 1);
    vec2 share = position - vec2(low);
    int above = low.y * source_size.x, below = high.y * source_size.x;
    vec2 columns = mix(
        vec2(source[above + low.x], source[above + high.x]), vec2(source[below + low.x], source[below + high.x]), share.y);
    return mix(columns.x, columns.y, share.x);
}

float render(vec2 pixel) {
    vec3 p = vec3(pixel, 1);
    float depth = dot(to_w, p);
    vec2 centre = vec2(dot(to_x, p), dot(to_y, p)) / depth;
    if (!(is_less(0.0, depth) && all(lessThan(abs(2.0 * centre + 1.0 - vec2(source_size)), vec2(source_size))))) return background;

    // The ellipse's axes are the eigenvectors of J J', and its eigenvalues are s^2.
    vec2 of_x = (to_x.xy - centre.x * to_w.xy) / depth, of_y = (to_y.xy - centre.y * to_w.xy) / depth;
    vec2 skew = vec2(0.5 * (dot(of_x, of_x) - dot(of_y, of_y)), dot(of_x, of_y));
    vec2 squares = 0.5 * (dot(of_x, of_x) + dot(of_y, of_y)) + vec2(1, -1) * length(skew);
    float angle = length(skew) > 1e-6 ? 0.5 * atan(skew.y, skew.x) : 0.0;
    vec2 major = vec2(cos(angle), sin(angle)), minor = vec2(-major.y, major.x);

    vec2 sigmas = BLUR * sqrt(max(squares - 1.0, 1e-6));
    vec2 spacing = max(REACH * sigmas / MOST_TAPS, 1.0);
    ivec2 taps = ivec2(REACH * sigmas / spacing);
    vec2 sums = vec2(0);  // of the weighted values, and of the weights
    for (int i = -taps.x; i <= taps.x; ++i) {
        for (int j = -taps.y; j <= taps.y; ++j) {
            vec2 offset = vec2(i, j) * spacing, deviations = offset / sigmas;
            sums += exp(-0.5 * dot(deviations, deviations)) * vec2(bilinear(centre + offset.x * major + offset.y * minor), 1);
        }
    }
    return sums.x / sums.y;
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy) * ivec2(4, 1);
    if (any(greaterThanEqual(pixel, rectangle.zw))) return;
    ivec2 on_sheet = rectangle.xy + pixel;
    vec4 greys = vec4(0);
    for (int i = 0; i < 4; ++i) greys = vec4(greys.yzw, render(vec2(pixel.x + i, pixel.y)));
    sheet[(on_sheet.y * sheet_width + on_sheet.x) / 4] = packUnorm4x8(greys);
    if (pixel == ivec2(0)) receipt.serial = serial;
}
