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

// `distance` is a key without its index.
void merge_row(uint row, uint column, uint distance, uint second) {
    uint key = distance | column & 511u, before = atomicMin(rows[row].x, key);
    atomicMin(rows[row].w, min(max(before, key), second));
    if (key < before) {
        atomicMin(rows[row].y, distance | column >> 9 & 511u);
        atomicMin(rows[row].z, distance | column >> 18);
    }
}

void merge_column(uint column, uvec2 best) {
    uint before = atomicMin(columns[column].x, best.x);
    atomicMin(columns[column].y, min(max(before, best.x), best.y));
}
#endif
