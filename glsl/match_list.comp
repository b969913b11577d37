// match_list.comp: packs each pair's matches into a list, in the order of their rows.
// Dispatch: for each pair a row of groups, one for each ROWS of its rows.
// Reads:    headers[], nearest_columns[]; if WITH_KEYPOINTS, points[] and details[].
// Writes:   for the host matches[], squared_distances[] and the counts in headers[]; if WITH_KEYPOINTS, for the
//           geometry, spans[] and correspondences[]. A pair's part of a list begins at its first row.
// Each group counts the matches before its own again, which is quicker than another dispatch.
#include "correspondence.glsl"
#include "match_batch.glsl"

const uint ROWS = 1024u, THREADS = uint(MOST_THREADS), TURNS = ROWS / THREADS;
layout(local_size_x = MOST_THREADS) in;
layout(std430, binding = 2) buffer Headers { PairHeader headers[]; };
layout(std430, binding = 7) readonly buffer NearestColumns { NearestColumn nearest_columns[]; };
layout(std430, binding = 3) writeonly buffer Matches { uvec2 matches[]; };
layout(std430, binding = 4) writeonly buffer SquaredDistances { float squared_distances[]; };  // as in a NearestColumn
uniform uint serial;

#if WITH_KEYPOINTS
layout(std430, binding = 0) readonly buffer Points { vec4 points[]; };
layout(std430, binding = 1) readonly buffer Details { Detail details[]; };
layout(std430, binding = 5) writeonly buffer Spans { Span spans[]; };
layout(std430, binding = 6) writeonly buffer Correspondences { Correspondence correspondences[]; };
#endif

shared uint words[32];  // one bit for each of the group's rows
shared uint before;
shared uvec2 span;  // the pair's first row and count, read once since they lie in host memory

void list_row(uint pair, uint place, NearestColumn nearest) {
    uint first = span.x, row = gl_WorkGroupID.x * ROWS + place;
    uint rank = before + bitCount(words[place / 32u] & (1u << place % 32u) - 1u);
    for (uint i = 0u; i < place / 32u; ++i) rank += bitCount(words[i]);
    if (nearest.column >= KEPT) {
        matches[first + rank] = uvec2(row, nearest.column - KEPT);
        squared_distances[first + rank] = nearest.squared_distance;
#if WITH_KEYPOINTS
        vec4 both = points[first + row];
        vec2 scales = details[first + row].scales;
        correspondences[first + rank] = Correspondence(vec3(both.xy, scales.x), vec3(both.zw, scales.y), abs(nearest.squared_distance));
#endif
    }
    if (row + 1u != max(span.y, 1u)) return;
    uint found = rank + nearest.column / KEPT;
    headers[pair].found = found, headers[pair].serial = serial;
#if WITH_KEYPOINTS
    spans[pair] = Span(first, found);
#endif
}

void main() {
    uint thread = gl_LocalInvocationIndex, pair = gl_WorkGroupID.y, top = gl_WorkGroupID.x * ROWS;
    if (thread < 32u) words[thread] = 0u;
    if (thread == 0u) before = 0u, span = uvec2(headers[pair].first, headers[pair].count);
    barrier();
    uint first = span.x, count = span.y, earlier = 0u;
    if (top >= max(count, 1u)) return;
    NearestColumn nearest[TURNS];
    for (uint turn = 0u; turn < TURNS; ++turn) {
        uint place = turn * THREADS + thread;
        nearest[turn] = NearestColumn(0u, 0.0);
        if (top + place < count) nearest[turn] = nearest_columns[first + top + place];
        if (nearest[turn].column >= KEPT) atomicOr(words[place / 32u], 1u << place % 32u);
    }
    for (uint i = thread; i < top; i += THREADS) earlier += nearest_columns[first + i].column / KEPT;
    if (earlier > 0u) atomicAdd(before, earlier);
    barrier();
    for (uint turn = 0u; turn < TURNS; ++turn) list_row(pair, turn * THREADS + thread, nearest[turn]);
}
