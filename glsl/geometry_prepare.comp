// geometry_prepare.comp: begins each pair's search. From up to 256 of its matches, the probes, it finds
// the normalisation and the places where matches crowd.
// Dispatch: one group for each pair.
// Reads:    problems[], spans[], correspondences[].
// Writes:   searches[], shares[], and a score of zero in all fits[]. A pair with under `min_matches` is skipped.
// A match's share is its weight in every score. It is 1, except in a crowd: a model that sends
// everything to one point fits all the matches that end there, but they are evidence only once.
#include "geometry.glsl"
#include "group_sum.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) readonly buffer Correspondences { Correspondence correspondences[]; };
layout(std430, binding = 1) writeonly buffer Searches { Search searches[]; };
layout(std430, binding = 2) writeonly buffer Shares { float shares[]; };
layout(std430, binding = 3) writeonly buffer Fits { Model fits[]; };
layout(std430, binding = 4) readonly buffer Problems { Problem problems[]; };
layout(std430, binding = 5) readonly buffer Spans { Span spans[]; };
uniform uint serial;
uniform uint min_matches;

const float WIDEST_PLACE = 0.03;  // in mean distances, however large max_error is
const float CROWD = 2.0;          // the most that the probes in one cell count for together
const uint CELLS = 2048u;
const float LARGEST = 3e38;

shared vec4 values[256];
shared uint probes_in[2u * CELLS];  // for each image, by the hash of a cell of a grid

// The median of each component over the first `count` threads. Every thread gets it.
// Batcher's bitonic network sorts all four components at once, in 36 steps.
vec4 median_over_group(vec4 value, uint count) {
    uint thread = gl_LocalInvocationIndex;
    if (thread >= count) value = vec4(LARGEST);
    barrier();
    values[thread] = value;
    for (uint run = 2u; run <= 256u; run *= 2u) {
        for (uint gap = run / 2u; gap > 0u; gap /= 2u) {
            barrier();
            vec4 other = values[thread ^ gap];
            bool takes_less = ((thread & gap) == 0u) == ((thread & run) == 0u);
            value = takes_less ? min(value, other) : max(value, other);
            barrier();
            values[thread] = value;
        }
    }
    barrier();
    return count > 0u ? values[count / 2u] : vec4(0);
}

vec4 lengths(vec4 points) {
    return vec2(length(points.xy), length(points.zw)).xxyy;
}

// How far from the median a point may lie and not be wild, given the median of those distances. That is
// tiny if most matches crowd on one point, so the reach also grows with max_error.
vec4 reach_for(vec4 typical) {
    vec4 reach = clamp(vec4(1024.0 * max_error), 64.0 * typical, 8192.0 * typical);
    return mix(vec4(1e15), reach, greaterThan(typical, vec4(0)));
}

// By the mean and the mean distance of the first `count` threads' points, without the wild ones.
Normalisation hartley_over_group(vec4 points, uint count) {
    vec4 median = median_over_group(points, count), offsets = lengths(points - median);
    vec4 reach = reach_for(median_over_group(offsets, count));
    bvec4 tame = gl_LocalInvocationIndex < count ? lessThanEqual(offsets, reach) : bvec4(false);
    vec4 used = max(sum_over_group(vec4(tame)), 1.0);
    vec4 centre = median + sum_over_group(mix(vec4(0), points - median, tame)) / used;
    vec4 spread = sum_over_group(mix(vec4(0), lengths(points - centre), tame)) / used;
    return Normalisation(centre, 1.0 / max(spread, 1e-20));
}

// The two points' counters in probes_in[]. A cell is as wide as a place.
uvec2 cells_of(vec4 points, vec4 centre, vec4 per_place) {
    uvec4 cell = floatBitsToUint(floor(0.5 * (points - centre) * per_place) + 0.5);
    return uvec2(hashed(hashed(cell.x) + cell.y) % CELLS, CELLS + hashed(hashed(cell.z) + cell.w) % CELLS);
}

void main() {
    uint thread = gl_LocalInvocationIndex, pair = gl_WorkGroupID.y;
    Span span = spans[pair];
    uint probes = min(span.count, 256u);
    vec4 probe = vec4(0);
    if (thread < probes) probe = points_of(correspondences[span.first + subsampled(thread, 256u, span.count)]);
    Normalisation hartley = hartley_over_group(probe, probes);
    vec4 per_place = hartley.scale / min(max_error * hartley.scale.z, WIDEST_PLACE);

    for (uint i = thread; i < 2u * CELLS; i += 256u) probes_in[i] = 0u;
    barrier();
    uvec2 own = cells_of(probe, hartley.centre, per_place);
    if (thread < probes) atomicAdd(probes_in[own.x], 1u), atomicAdd(probes_in[own.y], 1u);
    barrier();
    for (uint i = thread; i < span.count; i += 256u) {
        uvec2 cells = cells_of(points_of(correspondences[span.first + i]), hartley.centre, per_place);
        shares[span.first + i] = CROWD / max(float(max(probes_in[cells.x], probes_in[cells.y])), CROWD);
    }

    if (thread < MODELS * FITS) fits[pair * MODELS * FITS + thread].score = 0.0;
    if (thread > 0u) return;
    Problem problem = problems[pair];
    uint wanted = span.count < min_matches ? 0u : problem.wanted;
    searches[pair] = Search(hartley, problem.cameras, per_place, span, wanted, serial);
}
