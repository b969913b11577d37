// distances.cu: the keys of match_keys.glsl, from exact products of bytes on tensor cores.
//
// Each direction of a pair has searches of its own. That doubles the products, which are cheap,
// and lets each thread keep its rows' best two in registers, with no atomics and no barriers.

const int TILE = 128;           // descriptors
const int PADDING = 0x7FFFFFFF; // the term of a descriptor that does not exist

// Descriptors in groups of eight, which is how a warp multiplies them. Four lanes share a
// descriptor. The order of its bytes does not matter, since it is the same on both sides.
struct Tile {
    uint4 bytes[TILE / 8][2][32];
    int terms[TILE];  // the squared norm, above seven bits of the position in the tile
};

// Launch: one block of 128 threads for each tile.
extern "C" __global__ void arrange(Tile *tiles, const uint4 *descriptors, long long count) {
    Tile &tile = tiles[blockIdx.x];
    int position = threadIdx.x;
    long long index = blockIdx.x * (long long)TILE + position;
    unsigned norm = 0;
    for (int part = 0; part < 8; ++part) {
        uint4 v = index < count ? descriptors[8 * index + part] : make_uint4(0, 0, 0, 0);
        tile.bytes[position / 8][part / 4][position % 8 * 4 + part % 4] = v;
        unsigned words[] = {v.x, v.y, v.z, v.w};
        for (unsigned word : words)
            asm("dp4a.u32.u32 %0, %1, %1, %0;" : "+r"(norm) : "r"(word));
    }
    tile.terms[position] = index < count ? norm * TILE + position : PADDING;
}

#if __CUDA_ARCH__ >= 800

struct Search {
    const Tile *rows, *columns;
    unsigned *keys;
    const uint4 *keypoints;  // of the rows, two vectors each; if not null they are copied
    uint4 *gathered_keypoints;
    long long top, bottom, left, right;  // the tiles that are compared, without the last of each
    long long indexed;  // the keys are `rows`, of four words; otherwise `columns`, of two
};

// Adds the products of 16 rows and 8 columns over 32 bytes. A lane gets two columns of two rows.
__device__ __forceinline__ void multiply(int (&sums)[4], uint2 upper, uint2 lower, uint2 column) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

// A lane's quarter of one descriptor.
struct Quarter { uint2 steps[4]; };

__device__ __forceinline__ Quarter load(const Tile &tile, int group, int lane) {
    uint4 a = __ldg(&tile.bytes[group][0][lane]), b = __ldg(&tile.bytes[group][1][lane]);
    return {{{a.x, a.y}, {a.z, a.w}, {b.x, b.y}, {b.z, b.w}}};
}

// A row's two least values. A value is a column's term less twice the product, so it lacks only
// the row's own norm to be a squared distance.
struct Best {
    int first = PADDING, second = PADDING, tile = 0;

    __device__ __forceinline__ void merge(int low, int high) {
        second = min(min(second, high), max(first, low));
        first = min(first, low);
    }

    __device__ __forceinline__ void offer(int2 terms, int left_product, int right_product) {
        int left = terms.x - 2 * TILE * left_product, right = terms.y - 2 * TILE * right_product;
        merge(min(left, right), max(left, right));
    }
};

__device__ __forceinline__ unsigned key(int value, int row_term) {
    return value == PADDING ? ~511u : unsigned((value >> 7) + (row_term >> 7)) << 9;
}

const int GROUPS = 8;  // of rows, that a warp keeps in registers: half a tile

// Launch: blocks of 128 threads; across, one for each two tiles of rows; down, one for each search.
extern "C" __global__ __launch_bounds__(128, 3) void nearest_two(const Search *searches) {
    const Search search = searches[blockIdx.y];
    int lane = threadIdx.x % 32, warp = 2 * search.top + blockIdx.x * 4 + threadIdx.x / 32;
    if (warp / 2 >= search.bottom) return;
    const Tile &own = search.rows[warp / 2];
    if (search.keypoints)
        for (int i = 128 * warp + lane; i < 128 * (warp + 1); i += 32)
            search.gathered_keypoints[i] = search.keypoints[i];
    Quarter rows[GROUPS];
    Best best[GROUPS];
#pragma unroll
    for (int i = 0; i < GROUPS; ++i) rows[i] = load(own, warp % 2 * GROUPS + i, lane);

    for (int number = search.left; number < search.right; ++number) {
        const Tile &tile = search.columns[number];
        int before[GROUPS];
#pragma unroll
        for (int i = 0; i < GROUPS; ++i) before[i] = best[i].first;
#pragma unroll 4  // all of it would run 8 % faster, but take a second longer to compile
        for (int group = 0; group < TILE / 8; ++group) {
            Quarter column = load(tile, group, lane);
            int2 terms = __ldg((const int2 *)tile.terms + 4 * group + lane % 4);
#pragma unroll
            for (int i = 0; i < GROUPS; i += 2) {
                int sums[4] = {};
#pragma unroll
                for (int step = 0; step < 4; ++step)
                    multiply(sums, rows[i].steps[step], rows[i + 1].steps[step], column.steps[step]);
                best[i].offer(terms, sums[0], sums[1]);
                best[i + 1].offer(terms, sums[2], sums[3]);
            }
        }
#pragma unroll
        for (int i = 0; i < GROUPS; ++i) best[i].tile = best[i].first < before[i] ? number : best[i].tile;
    }

#pragma unroll
    for (int i = 0; i < GROUPS; ++i) {
        Best mine = best[i];
        for (int other = 1; other < 4; other *= 2) {  // four lanes have seen a row's columns
            int first = __shfl_xor_sync(~0u, mine.first, other);
            int tile = __shfl_xor_sync(~0u, mine.tile, other);
            mine.tile = first < mine.first ? tile : mine.tile;
            mine.merge(first, __shfl_xor_sync(~0u, mine.second, other));
        }
        if (lane % 4) continue;
        int row = (warp * GROUPS + i) * 8 + lane / 4, term = own.terms[row % TILE];
        unsigned nearest = key(mine.first, term), second = key(mine.second, term);
        unsigned column = mine.tile * TILE + (mine.first & (TILE - 1));
        if (search.indexed)
            ((uint4 *)search.keys)[row] = make_uint4(
                nearest | (column & 511), nearest | (column >> 9 & 511), nearest | column >> 18, second);
        else
            ((uint2 *)search.keys)[row] = make_uint2(nearest, second);
    }
}

#endif
