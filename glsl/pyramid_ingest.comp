// pyramid_ingest.comp: the caller's pixels become grey floats.
// Dispatch: one group for each 1024 pixels.
// Reads:    pixels[], rows packed without padding; CHANNELS samples of SAMPLE_BYTES each.
// Writes:   `layer`, at the texture's corner.
// The pixels may lie in host memory, so each word is read once, by neighbouring threads.
#define WRITES_LEVELS
#include "extract_bands.glsl"
#include "extract_levels.glsl"
#include "pyramid_batch.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) readonly buffer Pixels { uvec4 pixels[]; };
uniform int layer;

const uint VECTORS = 64u * uint(CHANNELS * SAMPLE_BYTES);
shared uint words[4u * VECTORS];

float read_sample(uint index) {
#if SAMPLE_BYTES == 4
    return uintBitsToFloat(words[index]);
#else
    uint bit = index * uint(8 * SAMPLE_BYTES);
    return float(bitfieldExtract(words[bit / 32u], int(bit % 32u), 8 * SAMPLE_BYTES));
#endif
}

void main() {
    uint pixel_count = uint(plan.source_size.x) * uint(plan.source_size.y);
    uint first = group_number() * 1024u;
    uint thread = gl_LocalInvocationIndex;
    for (uint i = thread; i < VECTORS && first < pixel_count; i += 256u) {
        uvec4 four = pixels[(IMAGE * ((pixel_count + 1023u) / 1024u) + first / 1024u) * VECTORS + i];
        words[4u * i] = four.x, words[4u * i + 1u] = four.y;
        words[4u * i + 2u] = four.z, words[4u * i + 3u] = four.w;
    }
    barrier();

    for (uint i = thread; i < 1024u && first + i < pixel_count; i += 256u) {
        uint from = i * uint(CHANNELS);
        precise float grey = plan.luma.w + plan.luma.x * read_sample(from);
#if CHANNELS >= 3
        grey += plan.luma.y * read_sample(from + 1u);
        grey += plan.luma.z * read_sample(from + 2u);
#endif
        uint width = uint(plan.source_size.x);
        ivec2 place = ivec2((first + i) % width, (first + i) / width);
        store_texel(place, OWN_LAYER(layer), clamp(grey, plan.luma_range.x, plan.luma_range.y));
    }
}
