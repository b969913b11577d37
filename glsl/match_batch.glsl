// match_batch.glsl: the lists of a batch of pairs. Each has a row for every feature of every pair's
// first image, which tells of that feature's nearest neighbour in the second.

// One pair's rows.
struct Pairing {
    uint first;
    uint count;
    vec2 radii;  // of a neighbourhood in each image
    uint found;   // this and the next are results: the number of matches,
    uint serial;  // and that of the run that found them
};

const uint KEPT = 0x80000000u;  // set in `column` if the row is a match

struct Choice {
    uint column;
    float square;  // of the distance; with a minus sign if the row fails the ratio test
};

// What the filter and the geometry need of a row besides its points.
struct Detail {
    vec2 scales;
    vec2 turn;    // from the first feature's frame to the second's, as a complex number
    float ratio;  // of the nearest distance to the next, squared
};

const float NOWHERE = 1e30;  // the points of a row that cannot become a match

// The local affine filter starts from one seed in each cell of a grid over the first image.
const uint SEED_GRID = 12u;
const uint SEED_STRIDE = 256u;   // from one pair's seeds to the next's
const uint SEED_ROW_BITS = 22u;  // a seed is its ratio, above its row
const uint NO_SEED = 0xFFFFFFFFu;
