// pair.comp: the ratio test and, if asked for, the cross-check.
// Dispatch: one thread for each row.
// Reads:    rows[], columns[]. The ratio's square is ratio_squared.x / ratio_squared.y.
// Writes:   pairs[]: the row's column, or -1 if it fails; then the squared distance.
#include "grid.glsl"
#include "nearest.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 7) writeonly buffer Pairs { ivec2 pairs[]; };
uniform uint row_count;
uniform bool cross_check;
uniform uvec2 ratio_squared;

const uint NONE = NO_KEY >> 9;  // the distance to a second candidate that does not exist

// In 64-bit integers, so it is exact.
bool passes_ratio(uint nearest, uint second) {
    uvec2 high, low;
    umulExtended(uvec2(nearest, second), ratio_squared.yx, high, low);
    return second == NONE || high.x < high.y || high.x == high.y && low.x < low.y;
}

void main() {
    uint row = group_index() * 256u + gl_LocalInvocationIndex;
    if (row >= row_count) return;
    uvec4 keys = rows[row];
    uint column = keys.x & 511u | (keys.y & 511u) << 9 | (keys.z & 511u) << 18;
    uint nearest = keys.x >> 9;
    bool passes = nearest != NONE && passes_ratio(nearest, keys.w >> 9);
    if (passes && cross_check) {
        uvec2 theirs = columns[column] >> 9;
        passes = theirs.x == nearest && passes_ratio(nearest, theirs.y);
    }
    pairs[row] = ivec2(passes ? int(column) : -1, nearest);
}
