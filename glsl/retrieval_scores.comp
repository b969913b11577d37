// retrieval_scores.comp: the selective match kernel between the images of two shards.
// Dispatch: one thread for each entry of the rows' shard.
// Reads:    both shards' entries, and starts[]: where each word's begin in the columns' shard.
// Writes:   scores[row * SHARD + column], which are zero before.
// Neighbouring threads have the same word, so they read the same entries at the same time.
// Votes are integers, so their sum does not depend on thread order. An entry casts at most
// sqrt(8) * 64^3 for one image, so the sum over 2048 fits.
#include "retrieval_index.glsl"

layout(local_size_x = 128) in;
layout(std430, binding = 0) readonly buffer RowCodes { uvec4 rowcodes[]; };
layout(std430, binding = 1) readonly buffer RowOwners { uint rowowners[]; };
layout(std430, binding = 2) readonly buffer Codes { uvec4 codes[]; };
layout(std430, binding = 3) readonly buffer Owners { uint owners[]; };
layout(std430, binding = 4) readonly buffer Starts { uint starts[]; };
layout(std430, binding = 5) buffer Scores { uint scores[]; };
uniform uint entry_count;

const int CHANCE = 64;     // bits in which two unrelated codes differ, on average
const int FARTHEST = 52;   // codes that differ in more have no vote

void main() {
    uint entry = gl_GlobalInvocationID.x;
    if (entry >= entry_count) return;
    uvec4 code = rowcodes[entry];
    uint owner = rowowners[entry], word = word_of(owner), row = member_of(owner);
    for (uint other = starts[word], end = starts[word + 1u]; other < end; ++other) {
        ivec4 parts = bitCount(code ^ codes[other]);
        int differing = parts.x + parts.y + parts.z + parts.w;
        if (differing <= FARTHEST) {
            uint lead = uint(CHANCE - differing), partner = owners[other];
            uint vote = lead * lead * lead * sixteenths_of(owner) * sixteenths_of(partner) / 256u;
            atomicAdd(scores[row * SHARD + member_of(partner)], vote);
        }
    }
}
