// match_guided.comp: finds the best two of each row and column among those that fit a model, the guide.
// Dispatch: one group for each tile of 128 rows and 128 columns. A thread has one column.
// Reads:    first[] (rows) and second[] (columns, numbered from `first_column`), and their keypoints.
// Writes:   rows[], columns[].
// A guide allows a few in a thousand. So a thread first marks the rows that it may match, and then
// measures the distance to those alone. The errors are those of geometry.glsl, multiplied out:
// (q' F p)^2 < limit (|(F p).xy|^2 + |(F' q).xy|^2), or |(H p).xy - q.xy (H p).z|^2 < limit (H p).z^2.
#include "match_keys.glsl"
#include "match_keypoint.glsl"

layout(local_size_x = 128) in;
layout(std430, binding = 0) readonly buffer First { uint first[]; };
layout(std430, binding = 1) readonly buffer Second { uint second[]; };
layout(std430, binding = 4) readonly buffer FirstKeypoints { MatchKeypoint first_keypoints[]; };
layout(std430, binding = 5) readonly buffer SecondKeypoints { MatchKeypoint second_keypoints[]; };
uniform uint first_column;
uniform uvec2 lengths;                   // the columns and rows that there are, from this dispatch's first
uniform vec3 guide_x, guide_y, guide_w;  // the rows of the matrix
uniform float guide_limit;               // the greatest squared error
uniform vec4 guide_origins;              // of the matrix's coordinates, in the first image and the second

// Each row's position times the matrix, and its part of the limit on a squared residual.
shared vec4 mapped[128];

vec4 map_row(uint row) {
    vec3 product = vec3(first_keypoints[row].xy - guide_origins.xy, 1) * mat3(guide_x, guide_y, guide_w);
    float limit = guide_limit * (EPIPOLAR == 1 ? dot(product.xy, product.xy) : product.z * product.z);
    return row < lengths.y ? vec4(product, limit) : vec4(0, 0, 1, -1e30);
}

// A bit for each of 32 rows, set if the guide allows that row with the column at `xy`.
uint allowed_rows(uint from, vec2 xy, float own_limit) {
    uint bits = 0u;
    for (uint i = 0u; i < 32u; ++i) {
        vec4 row = mapped[from + i];
#if EPIPOLAR
        float residual = row.x * xy.x + (row.y * xy.y + row.z);
        bits |= is_less(residual * residual - own_limit, row.w) ? 1u << i : 0u;
#else
        vec2 residual = row.xy - xy * row.z;
        bits |= is_less(dot(residual, residual), row.w) ? 1u << i : 0u;
#endif
    }
    return bits;
}

uint squared_distance(uint row, uint column) {
    uvec2 word = gl_WorkGroupID.yx * 33u * 128u + uvec2(row, column);
    ivec4 sums = ivec4(0);
    for (int i = 0; i < 32; ++i, word += 128u) {
        const uvec4 BYTES = uvec4(0, 8, 16, 24);
        ivec4 differences = ivec4(uvec4(first[word.x]) >> BYTES & 255u) - ivec4(uvec4(second[word.y]) >> BYTES & 255u);
        sums += differences * differences;
    }
    return uint(sums.x + sums.y + sums.z + sums.w);
}

void main() {
    uint thread = gl_LocalInvocationIndex, top = gl_WorkGroupID.y * 128u, column = gl_WorkGroupID.x * 128u + thread;
    mapped[thread] = map_row(top + thread);
    barrier();
    if (column >= lengths.x) return;
    vec2 xy = second_keypoints[column].xy - guide_origins.zw;
    vec2 gradient = (xy.x * guide_x + xy.y * guide_y + guide_w).xy;
    float limit = guide_limit * dot(gradient, gradient);
    uvec4 remaining = uvec4(
        allowed_rows(0u, xy, limit), allowed_rows(32u, xy, limit),
        allowed_rows(64u, xy, limit), allowed_rows(96u, xy, limit));

    uvec2 best = uvec2(NO_KEY);
    while (remaining != uvec4(0)) {
        uvec4 lowest = uvec4(findLSB(remaining)) | uvec4(0, 32, 64, 96);  // huge where there is no bit
        uint row = min(min(lowest.x, lowest.y), min(lowest.z, lowest.w));
        remaining &= remaining - uvec4(equal(lowest, uvec4(row)));
        uint key = squared_distance(row, thread) << 9;
        merge_row(top + row, first_column + column, key, NO_KEY);
        best = uvec2(min(best.x, key), min(max(best.x, key), best.y));
    }
    if (best.x != NO_KEY) merge_column(column, best);
}
