// match_affine.comp: keeps the matches that fit an affine map around a confident one, the seed
// (after AdaLAM: Cavalli, Larsson, Oswald, Sattler and Pollefeys 2020).
// Dispatch: for each pair a row of groups, one for each cell of the seeds' grid.
// Reads:    pairings[], seeds[], points[], details[].
// Writes:   KEPT in choices[]. Groups only set that bit, so their order does not matter.
// A seed's neighbours lie near it in both images, and turn and zoom as it does. The map is fitted to
// the most confident of them. The more of them agree, the further each may stray.
#include "group_sum.glsl"
#include "match_batch.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) readonly buffer Points { vec4 points[]; };
layout(std430, binding = 1) readonly buffer Details { Detail details[]; };
layout(std430, binding = 2) readonly buffer Pairings { Pairing pairings[]; };
layout(std430, binding = 6) readonly buffer Seeds { uint seeds[]; };
layout(std430, binding = 7) buffer Choices { Choice choices[]; };

const float MOST_TURN = radians(30.0), MOST_ZOOM = 1.5;  // of a neighbour, against the seed's
const float MOST_STRETCH = 5.0;                          // of a map, either way
const uint LEAST_SUPPORT = 6u;                           // neighbours that must fit it
const float SIGNIFICANCE = 200.0;                        // times as many as chance would give

// Squared residuals, in radii, that are tried as the limit. Chance would put that share of the
// neighbours within each. A smaller share can be had by a wrong seed, from a strip of true matches.
const vec4 LIMITS = vec4(0.5, 0.3, 0.2, 0.12) / SIGNIFICANCE;

shared uint keys[256];       // each thread's most confident neighbour, coded as a seed is
shared vec4 neighbours[256];  // those in order, as offsets from the seed in radii
shared uint listed, winner;
shared vec4 best_map;

Pairing pairing;
vec4 centre;
vec2 seed_turn;

vec4 offset_of(uint row) {
    return (points[pairing.first + row] - centre) / pairing.radii.xxyy;
}

bool is_neighbour(uint row, vec4 offset) {
    if (!(max(dot(offset.xy, offset.xy), dot(offset.zw, offset.zw)) < 1.0)) return false;
    vec2 turn = details[pairing.first + row].turn;
    float size = length(turn), seed_size = length(seed_turn);
    return dot(turn, seed_turn) > cos(MOST_TURN) * size * seed_size
        && max(size, seed_size) < MOST_ZOOM * min(size, seed_size);
}

float residual(mat2 map, vec4 offset) {
    vec2 miss = map * offset.xy - offset.zw;
    return dot(miss, miss);
}

bool is_plausible(mat2 map) {
    float area = determinant(map), sum = dot(vec4(map), vec4(map));
    float longer = 0.5 * (sum + sqrt(max(sum * sum - 4.0 * area * area, 0.0)));  // axis, squared
    return area > 0.0 && longer < MOST_STRETCH * MOST_STRETCH * min(1.0, area * area);
}

// How many neighbours fit the map within the widest limit that holds far more than chance would.
uint support(mat2 map, out float limit) {
    vec4 within = vec4(0);
    for (uint i = 0u; i < listed; ++i) within += vec4(lessThan(vec4(residual(map, neighbours[i])), LIMITS));
    vec4 significant = vec4(greaterThanEqual(within, SIGNIFICANCE * float(listed) * LIMITS));
    vec4 limits = LIMITS * significant, counts = within * significant;
    limit = max(max(limits.x, limits.y), max(limits.z, limits.w));
    return is_plausible(map) ? uint(max(max(counts.x, counts.y), max(counts.z, counts.w))) : 0u;
}

// Further orientations of a keypoint follow it in the list, and add no evidence.
void list_neighbours() {
    uint thread = gl_LocalInvocationIndex, key = NO_SEED;
    for (uint row = thread; row < pairing.count; row += 256u) {
        vec4 offset = offset_of(row);
        if (is_neighbour(row, offset) && offset.xy != vec2(0) && (row == 0u || offset != offset_of(row - 1u)))
            key = min(key, uint(1022.0 * details[pairing.first + row].ratio) << SEED_ROW_BITS | row);
    }
    keys[thread] = key;
    if (key != NO_SEED) atomicAdd(listed, 1u);
    barrier();
    if (key != NO_SEED && listed >= LEAST_SUPPORT) {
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
    pairing = pairings[gl_WorkGroupID.y];
    uint seed_row = pairing.first + (seed & (1u << SEED_ROW_BITS) - 1u);
    centre = points[seed_row], seed_turn = details[seed_row].turn;
    if (thread == 0u) listed = winner = 0u;
    barrier();
    list_neighbours();
    if (listed < LEAST_SUPPORT) return;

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

    // Least squares on the best map's inliers. The map now has a shift, and the seed must fit it too.
    float inliers = float(support(mat2(best_map), limit));
    bool fits = thread < listed && residual(mat2(best_map), neighbours[thread]) < limit;
    vec4 mean = sum_over_group(fits ? neighbours[thread] : vec4(0)) / inliers;
    neighbours[thread] -= mean;
    vec4 offset = fits ? neighbours[thread] : vec4(0);
    mat2 across = mat2(sum_over_group(offset.zwzw * offset.xxyy)), along = mat2(sum_over_group(offset.xyxy * offset.xxyy));
    map = across * inverse(along);
    if (support(map, limit) < LEAST_SUPPORT) return;

    for (uint row = thread; row < pairing.count; row += 256u) {
        offset = offset_of(row);
        if (residual(map, offset - mean) < limit && is_neighbour(row, offset)) atomicOr(choices[pairing.first + row].column, KEPT);
    }
}
