// export.comp: copies one level of one octave out of the texture.
// Dispatch: one thread for each pixel.
// Reads:    one `layer` of one `octave`.
// Writes:   level[], row by row.
#include "grid.glsl"
#include "plan.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) writeonly buffer Level { float level[]; };
uniform int octave, layer;

void main() {
    int index = int(group_index() * 256u + gl_LocalInvocationIndex);
    ivec2 corner = plan.octaves[octave].corner, size = plan.octaves[octave].size;
    if (index >= size.x * size.y) return;
    ivec2 pixel = ivec2(index % size.x, index / size.x);
    level[index] = texelFetch(gaussians, ivec3(corner + pixel, layer), 0).x;
}
