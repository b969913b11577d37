// match_candidates.comp: applies the ratio test (Lowe 2004, section 7.1) and the cross-check.
// Dispatch: a layer of groups for each of pairs[], with a thread for each of its rows.
// Reads:    rows[], columns[]; if WITH_KEYPOINTS, both images' keypoints.
// Writes:   the pair's part of nearest_columns[]; if WITH_KEYPOINTS, of points[] and details[] too.
// The keys are in the order of the sets, and the results in that of the images, which keypoints tell.
// With LOCAL_AFFINE no row is kept yet. Those that pass compete to be seeds[], and those that fail
// only the ratio test remain candidates.
#include "grid.glsl"
#include "match_batch.glsl"
#include "match_bundle.glsl"
#include "match_keys.glsl"
#include "match_keypoint.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 7) writeonly buffer NearestColumns { NearestColumn nearest_columns[]; };
uniform uint most_squared_distance;
uniform bool cross_check;
uniform uvec2 ratio_squared;  // as numerator and denominator

// Where one pair lies in the blocks.
struct Pair {
    vec4 bounds;  // of the first image's features: the least x and y, then the width and height
    uint top;     // its first row in the lists
    uint left;    // and its first column
    uint row_count;
    uint first_keypoint, second_keypoint;
};
layout(std140, binding = 0) uniform Pairs { Pair pairs[BUNDLE]; };
#define PAIR pairs[gl_WorkGroupID.z]

#if WITH_KEYPOINTS
layout(std430, binding = 0) writeonly buffer Points { vec4 points[]; };
layout(std430, binding = 1) writeonly buffer Details { Detail details[]; };
layout(std430, binding = 4) readonly buffer FirstKeypoints { MatchKeypoint first_keypoints[]; };
layout(std430, binding = 5) readonly buffer SecondKeypoints { MatchKeypoint second_keypoints[]; };
uniform float stationary;  // a match that moves no further is dropped; negative to keep all
#endif

#if LOCAL_AFFINE
layout(std430, binding = 6) buffer Seeds { uint seeds[]; };

void offer_seed(uint row, vec2 xy, float ratio) {
    uvec2 cell = min(uvec2(max((xy - PAIR.bounds.xy) / PAIR.bounds.zw, 0.0) * float(SEED_GRID)), SEED_GRID - 1u);
    atomicMin(seeds[gl_WorkGroupID.z * SEED_STRIDE + cell.y * SEED_GRID + cell.x], uint(1022.0 * ratio) << SEED_ROW_BITS | row);
}
#endif

// Whether nearest / second < ratio_squared. Multiplied out in 64 bits, so it is exact.
bool passes_ratio(uint nearest, uint second) {
    uvec2 high, low;
    umulExtended(nearest, ratio_squared.y, high.x, low.x);
    umulExtended(second, ratio_squared.x, high.y, low.y);
    return second == NONE || high.x < high.y || high.x == high.y && low.x < low.y;
}

// The rotation and scale that come nearest to the map from one frame to the other.
vec2 similarity_between(vec4 from, vec4 to) {
    mat2 map = transpose(inverse(mat2(from)) * mat2(to));
    return 0.5 * vec2(map[0][0] + map[1][1], map[0][1] - map[1][0]);
}

void main() {
    uint own_row = group_index() * 256u + gl_LocalInvocationIndex, row = PAIR.top + own_row;
    if (own_row >= PAIR.row_count) return;
    RowKeys keys = rows[row];
    uint nearest = keys.low >> 9, second = keys.second >> 9;
    bool candidate = nearest < second && nearest <= most_squared_distance;
    uint column = candidate ? keys.low & 511u | (keys.middle & 511u) << 9 | (keys.high & 511u) << 18 : 0u;
    if (cross_check) {
        ColumnKeys rivals = columns[PAIR.left + column];
        uvec2 column_best = uvec2(rivals.nearest, rivals.second) >> 9;
        candidate = candidate && column_best.x == nearest && nearest < column_best.y;
        second = min(second, column_best.y);
    }
#if WITH_KEYPOINTS
    MatchKeypoint a = first_keypoints[PAIR.first_keypoint + own_row], b = second_keypoints[PAIR.second_keypoint + column];
    if (a.row == NO_ROW) return;
    own_row = a.row, row = PAIR.top + a.row, column = b.row;
    candidate = candidate && is_less(stationary, distance(a.xy, b.xy));
    float ratio = float(nearest) / float(max(second, 1u));
    points[row] = candidate ? vec4(a.xy, b.xy) : vec4(NOWHERE);
    details[row] = Detail(vec2(a.scale, b.scale), similarity_between(a.frame, b.frame), ratio);
#endif
    bool passes = candidate && passes_ratio(nearest, second);
    float squared_distance = passes ? float(nearest) : -max(float(nearest), 1e-30);
#if LOCAL_AFFINE
    if (passes) offer_seed(own_row, a.xy, ratio);
    passes = false;
#endif
    nearest_columns[row] = NearestColumn(passes ? column | KEPT : column, squared_distance);
}
