// extract_plan.glsl: everything that may change from image to image. `uniforms.py` fills it in.
//
// The scale space is an array texture with one layer for each Gaussian level. All octaves lie side
// by side in each layer, so one dispatch serves them all. Texels outside the octaves are undefined.

struct Octave {
    ivec2 corner;      // in the texture
    ivec2 size;
    ivec2 own_first;   // extrema count in [own_first, own_end): the rest is border, or is
    ivec2 own_end;     //   another tile's
    ivec2 origin;      // of pixel (0, 0) in the whole image's octave
    int first_cell;    // 4x4 cells in the octaves before this one
    int first_word;    // of its remainders, within a level's
    float pixel_size;  // in pixels of the processed image
};

layout(std140, binding = 0) uniform Plan {
    Octave octaves[24];
    ivec2 searched;  // octaves [x, y) have all their levels; the others have only the first
    ivec2 source_size;
    vec2 texel;      // 1 / the texture's size
    vec2 enlarge;    // full-size pixels per processed pixel
    vec4 luma;       // weights of three channels, and an offset
    vec2 luma_range;
    float peak_threshold;
    float edge_limit;  // (r + 1)^2 / r
    ivec2 mask_origin;
    ivec2 mask_size;   // zero without a mask
    uint candidate_capacity;
    uint keypoint_capacity;
    uint feature_capacity;
    uint max_features;
    uint shortlist_length;
    int level_words;  // of remainders, for one level
    int image_words;  //   and for one image of a batch
    float upright_angle;  // of the direction that is rightward when the photo is shown
} plan;

// Finds the tile with this index, counting through octaves [range.x, range.y). False past the last.
// Never return from inside a `for`: NVIDIA's compiler still runs the loop's increment.
bool find_tile(uint index, ivec2 range, uvec2 tile_size, out int octave, out ivec2 start) {
    octave = range.x;
    uvec2 tiles = (uvec2(plan.octaves[octave].size) + tile_size - 1u) / tile_size;
    while (index >= tiles.x * tiles.y && octave + 1 < range.y) {
        index -= tiles.x * tiles.y;
        tiles = (uvec2(plan.octaves[++octave].size) + tile_size - 1u) / tile_size;
    }
    uint row = index / tiles.x;
    start = ivec2(uvec2(index - row * tiles.x, row) * tile_size);
    return row < tiles.y;
}
