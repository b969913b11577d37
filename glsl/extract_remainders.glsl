// extract_remainders.glsl: four more bits for each sample of the 16-bit levels 1 to LEVELS + 1.
//
// 16 bits are enough to blur, search and describe. But the edge test takes second differences of
// the DoG, and with 16 bits it would decide otherwise for one keypoint in fifty.
// A word holds the remainders of eight rows of one column, the top one lowest. In sixteenths of a
// step, a sample's value is its texel plus its remainder minus 8.
#include "extract_plan.glsl"

layout(std430, binding = 6) buffer Remainders { uint remainders[]; };

const float FINE_STEPS = 16.0 * 65535.0;

int remainder_index(int octave, ivec2 pixel, int level) {
    int word = plan.octaves[octave].first_word + (pixel.y >> 3) * plan.octaves[octave].size.x + pixel.x;
    return (level - 1) * plan.level_words + word;
}

// Returns the nearest 16-bit value, and shifts the remainder into the top of `word`.
float split(float value, inout uint word) {
    const float WHOLE = 8388608.0;  // from here on, a float's low bits are those of an integer
    uint fine = floatBitsToUint(fma(value, FINE_STEPS, WHOLE + 8.0));
    word = word >> 4 | fine << 28;
    return fma(uintBitsToFloat(fine & ~15u), 1.0 / FINE_STEPS, -WHOLE / FINE_STEPS);
}

// Adds their remainders to the texels of a pixel and of the two below it, as far as row `last`.
vec3 refined(vec3 texels, int octave, ivec2 pixel, int last, int level) {
#if LEVEL_BYTES == 2
    int stored = clamp(level, 1, LEVELS + 1);  // a branch would have each level wait for the last
    uint shift = 4u * uint(pixel.y & 7);
    uint upper = remainders[remainder_index(octave, pixel, stored)];
    uint lower = remainders[remainder_index(octave, ivec2(pixel.x, last), stored)];
    uvec3 digits = uvec3(upper >> shift | lower << 4 << 28u - shift) >> uvec3(0, 4, 8) & 15u;
    texels = fma(vec3(digits) - 8.0, vec3(level == stored ? 1.0 / FINE_STEPS : 0.0), texels);
#endif
    return texels;
}
