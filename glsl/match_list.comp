// match_list.comp: each pair's matches, packed in the order of their rows.
// Dispatch: one group for each pair.
// Reads:    pairings[], choices[]; if PLACED, points[] and details[].
// Writes:   for the host counts[] and matches[]; if PLACED, for the geometry,
//           spans[] and correspondences[]. A pair's part of each list begins at its first row.
#include "correspondence.glsl"
#include "match_batch.glsl"

layout(local_size_x = 1024) in;
layout(std430, binding = 2) readonly buffer Pairings { Pairing pairings[]; };
layout(std430, binding = 7) readonly buffer Choices { Choice choices[]; };
layout(std430, binding = 3) writeonly buffer Counts { uvec2 counts[]; };  // with the serial number
layout(std430, binding = 4) writeonly buffer Matches { uint matches[]; };  // row, column, squared distance

#if PLACED
layout(std430, binding = 0) readonly buffer Points { vec4 points[]; };
layout(std430, binding = 1) readonly buffer Details { Detail details[]; };
layout(std430, binding = 5) writeonly buffer Spans { Span spans[]; };
layout(std430, binding = 6) writeonly buffer Correspondences { Correspondence correspondences[]; };
#endif

// The rows are taken 1024 at a time, as one bit each.
shared uint words[2][32];
shared uint packed_matches[3 * 1024];  // so that neighbouring threads write neighbouring words

void main() {
    uint thread = gl_LocalInvocationIndex, word = thread / 32u, bit = 1u << thread % 32u, total = 0u;
    Pairing pairing = pairings[gl_WorkGroupID.y];
    if (thread < 32u) words[0][thread] = 0u;
    barrier();
    for (uint part = 0u; part * 1024u < pairing.count; ++part) {
        uint row = part * 1024u + thread, side = part % 2u;
        Choice choice = choices[pairing.first + min(row, pairing.count - 1u)];
        bool kept = row < pairing.count && choice.column >= KEPT;
        if (kept) atomicOr(words[side][word], bit);
        if (thread < 32u) words[1u - side][thread] = 0u;
        barrier();
        uint rank = bitCount(words[side][word] & bit - 1u), count = 0u;
        for (uint i = 0u; i < 32u; ++i) {
            rank += i == word ? count : 0u;
            count += bitCount(words[side][i]);
        }
        if (kept) {
            packed_matches[3u * rank] = row, packed_matches[3u * rank + 1u] = choice.column - KEPT;
            packed_matches[3u * rank + 2u] = choice.squared_distance;
#if PLACED
            vec4 both = points[pairing.first + row];
            vec2 scales = details[pairing.first + row].scales;
            correspondences[pairing.first + total + rank] = Correspondence(
                vec3(both.xy, scales.x), vec3(both.zw, scales.y), float(choice.squared_distance & ~DISTINCTIVE));
#endif
        }
        barrier();
        for (uint i = thread; i < 3u * count; i += 1024u) matches[3u * (pairing.first + total) + i] = packed_matches[i];
        total += count;
    }
    if (thread > 0u) return;
    counts[gl_WorkGroupID.y] = uvec2(total, pairing.serial);
#if PLACED
    spans[gl_WorkGroupID.y] = Span(pairing.first, total);
#endif
}
