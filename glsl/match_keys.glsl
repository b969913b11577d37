// match_keys.glsl: the two nearest neighbours of each descriptor, merged by atomics in any order.
//
// A key is a squared distance (under 2^23) above 9 bits of an index. Each third of the nearest
// column's index travels in a key of its own. If the nearest is unique, all three minima are its;
// if it is not, the ratio test fails and the index is never used. Columns need no index: a pair is
// mutual if the column's least distance is the row's, and is unique.

const uint NO_KEY = 0xFFFFFFFFu;
const uint NONE = NO_KEY >> 9;  // the distance to a neighbour that does not exist

#if !BY_TILE
layout(std430, binding = 2) buffer Rows { uvec4 rows[]; };        // nearest thrice, second
layout(std430, binding = 3) buffer Columns { uvec2 columns[]; };  // nearest, second
#endif
