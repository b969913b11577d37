// match_agreement.comp: weighs the evidence that a pair's nearest neighbours show an overlap.
// Dispatch: one group for each pair.
// Reads:    headers[], points[], details[].
// Writes:   in headers[], the agreement as `found`.
// Two candidates agree if they lie near each other, have about the same rotation and scale, and
// those explain their offset. A candidate's weight grows as it stands out from its rival. It adds
// that weight times the square of its support, which is the weight of those that agree with it. So a
// cluster counts for more than as many scattered twos. Sums are of integers, in any order.
#include "match_batch.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) readonly buffer Points { vec4 points[]; };
layout(std430, binding = 1) readonly buffer Details { Detail details[]; };
layout(std430, binding = 2) buffer Headers { PairHeader headers[]; };
uniform uint serial;

const uint CONFIDENT = 54000u;  // what two candidates of full weight add
const uint MOST = 512u;        // candidates; with more, the pair is worth matching anyway
const float MOST_SUPPORT = 480.0;  // keeps the sum within 32 bits
const float MAX_RATIO = 0.9;   // squared, as in a Detail
const float MAX_CHANGE = 0.4;  // between two similarities, as a share of their mean
const float MAX_MISS = 0.35;   // between an offset and its prediction, as a share of the offset
const float MIN_SIGMAS = 2.0;  // nearer keypoints are one blob, which would agree with itself

shared vec4 places[MOST];
shared vec4 shapes[MOST];  // the similarity, the first scale and the weight
shared uint listed;
shared uint sum;

bool agree(uint i, uint j, float radius) {
    vec4 offset = places[j] - places[i];
    vec2 mean = 0.5 * (shapes[i].xy + shapes[j].xy);
    vec2 predicted = offset.x * mean + offset.y * vec2(-mean.y, mean.x);
    float apart = length(offset.xy);
    return apart > MIN_SIGMAS * (shapes[i].z + shapes[j].z) && apart < radius
        && distance(shapes[i].xy, shapes[j].xy) < MAX_CHANGE * length(mean)
        && distance(predicted, offset.zw) < MAX_MISS * length(offset.zw);
}

void main() {
    uint thread = gl_LocalInvocationIndex, pair = gl_WorkGroupID.x;
    uint first = headers[pair].first, end = first + headers[pair].count;
    float radius = headers[pair].radii.x;
    if (thread == 0u) {
        listed = 0u;
        sum = 0u;
    }
    barrier();
    for (uint row = first + thread; row < end; row += 256u) {
        Detail detail = details[row];
        if (points[row].x != NOWHERE && detail.ratio < MAX_RATIO) {
            uint slot = atomicAdd(listed, 1u) % MOST;
            places[slot] = points[row];
            shapes[slot] = vec4(detail.similarity, detail.scales.x, min(92.0 - floor(100.0 * detail.ratio), 30.0));
        }
    }
    barrier();
    uint count = listed <= MOST ? listed : 0u;
    for (uint i = thread; i < count; i += 256u) {
        float support = 0.0;
        for (uint j = 0u; j < count; ++j) support += agree(i, j, radius) ? shapes[j].w : 0.0;
        support = min(support, MOST_SUPPORT);
        atomicAdd(sum, uint(shapes[i].w * support * support));
    }
    barrier();
    if (thread == 0u) {
        headers[pair].found = listed <= MOST ? sum : 0xFFFFFFFFu;
        headers[pair].serial = serial;
    }
}
