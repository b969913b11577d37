// match_keys.glsl: the two nearest neighbours of each descriptor, merged by atomics in any order.
//
// A key has a squared distance in its high 23 bits and 9 bits of an index below, so atomicMin finds the
// nearest. A column's index has 27 bits, so a row keeps three keys, each with a third of it. If the
// nearest column is unique, all three minima come from it; if not, the ratio test fails and the index
// is never used. Columns need no index: a match is mutual if the column's least distance is the
// row's, and is unique.

const uint NO_KEY = 0xFFFFFFFFu;
const uint NONE = NO_KEY >> 9;  // the distance to a neighbour that does not exist

// Not vectors, since WebGPU has no atomics on their components.
struct RowKeys { uint low, middle, high, second; };  // three of the nearest, by their third of its index
struct ColumnKeys { uint nearest, second; };

#if !BY_TILE
layout(std430, binding = 2) buffer Rows { RowKeys rows[]; };
layout(std430, binding = 3) buffer Columns { ColumnKeys columns[]; };

// `distance` is a key without its index.
void merge_row(uint row, uint column, uint distance, uint second) {
    uint key = distance | column & 511u, before = atomicMin(rows[row].low, key);
    atomicMin(rows[row].second, min(max(before, key), second));
    if (key < before) {
        atomicMin(rows[row].middle, distance | column >> 9 & 511u);
        atomicMin(rows[row].high, distance | column >> 18);
    }
}

void merge_column(uint column, uvec2 best) {
    uint before = atomicMin(columns[column].nearest, best.x);
    atomicMin(columns[column].second, min(max(before, best.x), best.y));
}
#endif
