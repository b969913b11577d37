// extract_levels.glsl: all reading and writing of the scale space's texture.
// Its samples have LEVEL_BYTES: they are floats, or 16-bit fractions from 0 to 1.
// A program that writes it defines WRITES_LEVELS before it includes this. It also defines LAYERS_APART if
// it reads only layer `layers.x` and writes only another, `layers.y`, and ROUNDS_ITSELF if its values are whole steps.
//   texel(p, layer)               one value
//   quad(p, layer)                texels p, p + (1, 0), p + (0, 1) and p + (1, 1)
//   store_texel(p, layer, value)
#include "extract_plan.glsl"

// 2^23 plus the nearest of the 65,535 steps, as a float's bits. Drivers differ in how they would round.
uint rounded(float value) {
    return floatBitsToUint(fma(clamp(value, 0.0, 1.0), 65535.0, 8388608.0)) & 0x4B00FFFFu;
}

#if LEVEL_BYTES == 2 && !COMBINED_SAMPLERS  // Metal lets no program both read and write fractions
#define FORMAT r16ui
#define IMAGE_TYPE uimage2DArray
#define TEXTURE_TYPE utexture2DArray
#define SAMPLER_TYPE usampler2DArray
uvec4 encoded(float value) { return uvec4(rounded(value) & 0xFFFFu); }
vec4 decoded(uvec4 samples) { return vec4(samples) * (1.0 / 65535.0); }
#else
#define IMAGE_TYPE image2DArray
#define TEXTURE_TYPE texture2DArray
#define SAMPLER_TYPE sampler2DArray
#if LEVEL_BYTES == 2
#define FORMAT r16
#ifdef ROUNDS_ITSELF
vec4 encoded(float value) { return vec4(value); }
#else
vec4 encoded(float value) { return vec4((uintBitsToFloat(rounded(value)) - 8388608.0) * (1.0 / 65535.0)); }
#endif
#else
#define FORMAT r32f
vec4 encoded(float value) { return vec4(value); }
#endif
vec4 decoded(vec4 samples) { return samples; }
#endif

// WebGPU can sample one layer while it writes another only through a view of each, which the back end makes.
// Otherwise a writer loads from the image, with which a blur takes half as long again.
#if defined(LAYERS_APART) && !COMBINED_SAMPLERS
#define IN_VIEW(layer) 0
#else
#define IN_VIEW(layer) layer
#endif

#ifdef WRITES_LEVELS
layout(FORMAT, binding = 0) writeonly uniform IMAGE_TYPE target;

void store_texel(ivec2 p, int layer, float value) {
    imageStore(target, ivec3(p, IN_VIEW(layer)), encoded(value));
}
#endif

#if defined(WRITES_LEVELS) && !defined(LAYERS_APART) && !COMBINED_SAMPLERS
float texel(ivec2 p, int layer) {
    return decoded(imageLoad(target, ivec3(p, layer))).x;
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
layout(binding = 0) uniform TEXTURE_TYPE gaussians;
layout(binding = 0) uniform sampler nearest;
#define SAMPLED SAMPLER_TYPE(gaussians, nearest)
#endif

float texel(ivec2 p, int layer) {
    return decoded(texelFetch(SAMPLED, ivec3(p, IN_VIEW(layer)), 0)).x;
}

vec4 quad(vec2 p, int layer) {
    return decoded(textureGather(SAMPLED, vec3((p + 1.0) * plan.texel, IN_VIEW(layer)))).wzxy;
}
#endif
