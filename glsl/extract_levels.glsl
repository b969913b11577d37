// extract_levels.glsl: all reading and writing of the scale space's texture.
// Its samples have LEVEL_BYTES: they are floats, or 16-bit fractions from 0 to 1.
// A program that writes it defines WRITES_LEVELS before it includes this.
//   texel(p, layer)               one value
//   quad(p, layer)                texels p, p + (1, 0), p + (0, 1) and p + (1, 1)
//   store_texel(p, layer, value)
#include "extract_plan.glsl"

#ifdef WRITES_LEVELS
#if LEVEL_BYTES == 2 && COMBINED_SAMPLERS
layout(r16, binding = 0) writeonly uniform image2DArray target;
#else
layout(r32f, binding = 0) writeonly uniform image2DArray target;
#endif

void store_texel(ivec2 p, int layer, float value) {
    imageStore(target, ivec3(p, layer), vec4(value));
}
#endif

#if defined(WRITES_LEVELS) && !COMBINED_SAMPLERS
float texel(ivec2 p, int layer) {
    return imageLoad(target, ivec3(p, layer)).x;
}

vec4 quad(vec2 p, int layer) {
    ivec2 first = ivec2(p);
    return vec4(
        texel(first, layer), texel(first + ivec2(1, 0), layer),
        texel(first + ivec2(0, 1), layer), texel(first + 1, layer));
}

#else
#if COMBINED_SAMPLERS
layout(binding = 0) uniform sampler2DArray gaussians;
#define SAMPLED gaussians
#else
layout(binding = 0) uniform texture2DArray gaussians;
layout(binding = 0) uniform sampler nearest;
#define SAMPLED sampler2DArray(gaussians, nearest)
#endif

float texel(ivec2 p, int layer) {
    return texelFetch(SAMPLED, ivec3(p, layer), 0).x;
}

vec4 quad(vec2 p, int layer) {
    return textureGather(SAMPLED, vec3((p + 1.0) * plan.texel, layer)).wzxy;
}
#endif
