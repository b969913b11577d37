// match_affine.comp: keeps the matches that fit an affine map around a confident one, the seed
// (after AdaLAM: Cavalli, Larsson, Oswald, Sattler and Pollefeys 2020).
// Dispatch: for each pair a row of groups, one for each cell of the seeds' grid.
// Reads:    headers[], seeds[], points[], details[].
// Writes:   KEPT in nearest_columns[]. Groups only set that bit, so their order does not matter.
// A seed's neighbours lie near it in both images, and have about its rotation and change of scale.
// RANSAC fits the map to the most confident of them, with a limit that grows with the number that agree.
#include "group_sum.glsl"
#include "match_batch.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) readonly buffer Points { vec4 points[]; };
layout(std430, binding = 1) readonly buffer Details { Detail details[]; };
layout(std430, binding = 2) readonly buffer Headers { PairHeader headers[]; };
layout(std430, binding = 6) readonly buffer Seeds { uint seeds[]; };
layout(std430, binding = 7) buffer NearestColumns { NearestColumn nearest_columns[]; };

const float MAX_ROTATION = radians(30.0), MAX_SCALE_RATIO = 1.5;  // between a neighbour and the seed
const float MAX_STRETCH = 5.0;     // a map enlarges or shrinks no direction by more
const uint MIN_SUPPORT = 6u;       // neighbours that must fit a map
const float SIGNIFICANCE = 200.0;  // and they must be this many times as many as chance would give

// The limits that are tried on the squared residual, in units of the neighbourhood's radius. Chance
// puts that same share of the neighbours within a limit, so they ask for 50 % to 12 % of the neighbours.
// With less, a strip of true matches could confirm a wrong seed.
const vec4 LIMITS = vec4(0.5, 0.3, 0.2, 0.12) / SIGNIFICANCE;

shared uint keys[256];       // each thread's most confident neighbour, coded as a seed is
shared vec4 neighbours[256];  // those in order, as offsets from the seed in radii
shared uint listed, winner;
shared vec4 best_map;

PairHeader header;
vec4 centre;
vec2 seed_similarity;

vec4 offset_of(uint row) {
    return (points[header.first + row] - centre) / header.radii.xxyy;
}

bool is_neighbour(uint row, vec4 offset) {
    if (!is_less(max(dot(offset.xy, offset.xy), dot(offset.zw, offset.zw)), 1.0)) return false;
    vec2 similarity = details[header.first + row].similarity;
    float scale = length(similarity), seed_scale = length(seed_similarity);
    return is_less(cos(MAX_ROTATION) * scale * seed_scale, dot(similarity, seed_similarity))
        && max(scale, seed_scale) < MAX_SCALE_RATIO * min(scale, seed_scale);
}

float squared_residual(mat2 map, vec4 offset) {
    vec2 error = map * offset.xy - offset.zw;
    return dot(error, error);
}

// Whether a map neither mirrors nor stretches too much.
bool is_plausible(mat2 map) {
    float area = determinant(map), sum = dot(vec4(map), vec4(map));
    float longer = 0.5 * (sum + sqrt(max(sum * sum - 4.0 * area * area, 0.0)));  // singular value, squared
    return is_less(0.0, area) && is_less(longer, MAX_STRETCH * MAX_STRETCH * min(1.0, area * area));
}

// Counts the neighbours that fit the map, within the widest of LIMITS for which they are significant.
uint support(mat2 map, out float limit) {
    vec4 within = vec4(0);
    for (uint i = 0u; i < listed; ++i) within += vec4(lessThan(vec4(squared_residual(map, neighbours[i])), LIMITS));
    vec4 significant = vec4(greaterThanEqual(within, SIGNIFICANCE * float(listed) * LIMITS));
    vec4 limits = LIMITS * significant, counts = within * significant;
    limit = max(max(limits.x, limits.y), max(limits.z, limits.w));
    return is_plausible(map) ? uint(max(max(counts.x, counts.y), max(counts.z, counts.w))) : 0u;
}

// Fills neighbours[], the most confident first. A row that repeats the points of the one before is
// another orientation of the same keypoint, and is left out.
void list_neighbours() {
    uint thread = gl_LocalInvocationIndex, key = NO_SEED;
    for (uint row = thread; row < header.count; row += 256u) {
        vec4 offset = offset_of(row);
        if (is_neighbour(row, offset) && offset.xy != vec2(0) && (row == 0u || offset != offset_of(row - 1u)))
            key = min(key, uint(1022.0 * details[header.first + row].ratio) << SEED_ROW_BITS | row);
    }
    keys[thread] = key;
    if (key != NO_SEED) atomicAdd(listed, 1u);
    barrier();
    if (key != NO_SEED && listed >= MIN_SUPPORT) {
        uint rank = 0u;
        for (uint i = 0u; i < 256u; ++i) rank += uint(keys[i] < key);
        neighbours[rank] = offset_of(key & (1u << SEED_ROW_BITS) - 1u);
    }
    barrier();
}

void main() {
    uint thread = gl_LocalInvocationIndex;
    uint seed = seeds[gl_WorkGroupID.y * SEED_STRIDE + gl_WorkGroupID.x];
    if (seed == NO_SEED) return;
    header = headers[gl_WorkGroupID.y];
    uint seed_row = header.first + (seed & (1u << SEED_ROW_BITS) - 1u);
    centre = points[seed_row], seed_similarity = details[seed_row].similarity;
    if (thread == 0u) listed = winner = 0u;
    barrier();
    list_neighbours();
    if (listed < MIN_SUPPORT) return;

    // Threads take the pairs of neighbours in order: (1, 0), (2, 0), (2, 1), (3, 0), ...
    uint second = uint(0.5 + sqrt(2.0 * float(thread) + 0.5)), first = thread - second * (second - 1u) / 2u;
    mat2 map = mat2(neighbours[first].zw, neighbours[second].zw) * inverse(mat2(neighbours[first].xy, neighbours[second].xy));
    float limit;
    uint key = (second < listed && is_plausible(map) ? support(map, limit) : 0u) << 8 | 255u - thread;
    atomicMax(winner, key);
    barrier();
    if (key == winner) best_map = vec4(map);
    barrier();
    if (winner >> 8 < 3u) return;

    // Refit by least squares on the inliers. The map now has a translation, and the seed must fit it too.
    float inliers = float(support(mat2(best_map), limit));
    bool fits = thread < listed && squared_residual(mat2(best_map), neighbours[thread]) < limit;
    vec4 mean = sum_over_group(fits ? neighbours[thread] : vec4(0)) / inliers;
    neighbours[thread] -= mean;
    vec4 offset = fits ? neighbours[thread] : vec4(0);
    mat2 cross_covariance = mat2(sum_over_group(offset.zwzw * offset.xxyy));
    mat2 covariance = mat2(sum_over_group(offset.xyxy * offset.xxyy));
    map = cross_covariance * inverse(covariance);
    if (support(map, limit) < MIN_SUPPORT) return;

    for (uint row = thread; row < header.count; row += 256u) {
        offset = offset_of(row);
        if (squared_residual(map, offset - mean) < limit && is_neighbour(row, offset))
            atomicOr(nearest_columns[header.first + row].column, KEPT);
    }
}
