// pyramid_export.comp: copies one level of one octave out of the texture.
// Dispatch: one thread for each pixel.
// Reads:    one `layer` of one `octave`.
// Writes:   level[], row by row; the header's serial number.
#include "extract_bands.glsl"
#include "extract_header.glsl"
#include "extract_levels.glsl"
#include "extract_remainders.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) writeonly buffer Level { float level[]; };
uniform int octave, layer;

void main() {
    int index = int(group_number() * 256u + gl_LocalInvocationIndex);
    ivec2 corner = plan.octaves[octave].corner, size = plan.octaves[octave].size;
    if (index == 0) header.serial = serial;
    if (index >= size.x * size.y) return;
    ivec2 pixel = ivec2(index % size.x, index / size.x);
    level[index] = refined(vec3(texel(corner + pixel, layer)), octave, pixel, pixel.y, layer).x;
}
