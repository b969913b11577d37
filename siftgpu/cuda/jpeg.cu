// jpeg.cu: the luma of a baseline JPEG file, equal to libjpeg's in every pixel, or else refused.
//
// The codes are cut into chunks, one for each thread. Where a chunk's first code begins is not
// known, but a Huffman decoder that starts at a wrong place soon falls into step. So each thread
// guesses, and decodes again from where its neighbour ended until nothing changes (Klein and
// Wiseman, 2003). A last pass checks that all agree, and writes the coefficients.

const int CHUNK = 128;    // bytes
const int THREADS = 256;  // in a block
const int WORDS = CHUNK / 4 + 2, QUICK_BITS = 10;
const int LARGEST = 8191;  // only damage exceeds this; then libjpeg's 16-bit sums may overflow

// For a component's DC and AC, by the next 16 bits: a code's length above its symbol, or 0.
typedef unsigned short Tables[6][1 << 16];

struct Job {
    const unsigned char *codes;
    const Tables *tables;
    long long luma_across, luma_down, unit_blocks;  // of one unit (MCU), which has luma first
    long long units_across, units_down;
    long long unused;  // bytes at the end of `size`, from the first marker on
    long long size, refused, complete;
    long long quantisation[64];  // in the order of the codes
};

// A state is the bits of the next chunk that have been used, the block in the unit, and the
// coefficient in the block: 8 bits each.
struct Chunk { int start, end, blocks, luma_step; };

__device__ const unsigned char NATURAL_ORDER[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// Launch: one thread for each byte.
extern "C" __global__ void find_end(Job *job) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i + 1 < job->size && job->codes[i] == 0xFF && job->codes[i + 1])
        atomicMax((unsigned long long *)&job->unused, (unsigned long long)(job->size - i));
}

struct Shared {
    unsigned words[WORDS][THREADS];
    unsigned short quick[6][1 << QUICK_BITS];  // the tables' short codes
    int ends[THREADS];
};

struct Reader {
    Job &job;
    Shared &shared;
    int own_bits = 0, bits = 0;  // in the chunk; and with the few after it that were fetched

    // Drops the zero that follows each 0xFF. A barrier must follow.
    __device__ Reader(Job &job, Shared &shared) : job(job), shared(shared) {
        for (int i = threadIdx.x; i < 6 << QUICK_BITS; i += THREADS) {
            int entry = (*job.tables)[i >> QUICK_BITS][i % (1 << QUICK_BITS) << (16 - QUICK_BITS)];
            shared.quick[i >> QUICK_BITS][i % (1 << QUICK_BITS)] = entry >> 8 > QUICK_BITS ? 0 : entry;
        }
        const unsigned char *codes = job.codes;
        int first = (blockIdx.x * THREADS + threadIdx.x) * CHUNK, end = job.size - job.unused;
        int from = first + (0 < first && first < end && codes[first - 1] == 0xFF);
        for (int i = 0; i < WORDS; ++i) {
            unsigned word = 0;
            for (int n = 0; n < 4; ++n) {
                unsigned byte = from < end ? codes[from] : 0;
                bits += 8 * (from < end), own_bits += 8 * (from < min(end, first + CHUNK));
                word = word << 8 | byte, from += 1 + (byte == 0xFF);
            }
            shared.words[i][threadIdx.x] = word;
        }
    }

    // `take` hears of each code: whether it is sound, the blocks before it in the chunk, whether it
    // is of luma, which coefficient it is, and its value. That of a DC is counted from the chunk's start.
    template <class Take> __device__ Chunk decode(int start, Take take) {
        Chunk chunk = {start, 0, 0, 0};
        int bit = start >> 16, block = start >> 8 & 255, k = start & 255;
        const int lumas = job.luma_across * job.luma_down, unit_blocks = job.unit_blocks;
        const Tables &tables = *job.tables;
        while (bit < own_bits) {
            unsigned next = __funnelshift_l(
                shared.words[bit / 32 + 1][threadIdx.x], shared.words[bit / 32][threadIdx.x], bit);
            int table = 2 * max(block - lumas + 1, 0) + (k > 0);
            int entry = shared.quick[table][next >> (32 - QUICK_BITS)];
            if (!entry) entry = tables[table][next >> 16];
            int length = max(entry >> 8, 1), zeros = entry >> 4 & 15, size = entry & 15;
            int value = next << length >> 1 >> (31 - size);
            if (2 * value < 1 << size) value -= (1 << size) - 1;
            if (k == 0 && block < lumas) value = chunk.luma_step += value;
            bool ends_block = k > 0 && size == 0 && zeros < 15;
            bit += length + size, k = ends_block ? 63 : k + zeros;
            take(entry && k < 64 && bit <= bits, chunk.blocks, block < lumas, k, value);
            if (++k >= 64) k = 0, ++chunk.blocks, block = block + 1 < unit_blocks ? block + 1 : 0;
        }
        chunk.end = own_bits ? (bit - own_bits) << 16 | block << 8 | k : 0;
        return chunk;
    }
};

// Launch: one thread for each chunk; several times, so that neighbouring blocks agree too.
extern "C" __global__ void fall_into_step(Job *job, Chunk *chunks, long long again) {
    __shared__ Shared shared;
    int thread = threadIdx.x, index = blockIdx.x * THREADS + thread;
    Chunk chunk = again ? chunks[index] : Chunk{-1, 0, 0, 0};
    int start = again && index ? chunks[index - 1].end : 0;
    if (!__syncthreads_or(start != chunk.start)) return;
    Reader reader(*job, shared);
    while (__syncthreads_or(start != chunk.start)) {
        if (start != chunk.start) chunk = reader.decode(start, [](bool, int, bool, int, int) {});
        shared.ends[thread] = chunk.end;
        __syncthreads();
        if (thread) start = shared.ends[thread - 1];
    }
    chunks[index] = chunk;
}

// Launch: as above. The coefficients, 64 for each block of luma, must be zero.
extern "C" __global__ void write_coefficients(Job *job, const Chunk *chunks, short *coefficients) {
    __shared__ Shared shared;
    __shared__ int blocks_before, luma_before;
    int thread = threadIdx.x, first = blockIdx.x * THREADS, index = first + thread;
    if (thread == 0) blocks_before = luma_before = 0;
    Reader reader(*job, shared);
    __syncthreads();
    int blocks = 0, luma = 0;
    for (int i = thread; i < first; i += THREADS) blocks += chunks[i].blocks, luma += chunks[i].luma_step;
    atomicAdd(&blocks_before, blocks), atomicAdd(&luma_before, luma);
    __syncthreads();
    blocks = blocks_before, luma = luma_before;
    for (int i = first; i < index; ++i) blocks += chunks[i].blocks, luma += chunks[i].luma_step;

    const int lumas = job->luma_across * job->luma_down, unit_blocks = job->unit_blocks;
    const int total = job->units_across * job->units_down * unit_blocks, start = chunks[index].start;
    if (blocks >= total) return;
    bool refused = start != (index ? chunks[index - 1].end : 0);
    int known = -1, place = 0;
    Chunk chunk = reader.decode(start, [&](bool sound, int number, bool is_luma, int k, int value) {
        if ((number += blocks) >= total) return;
        value += k == 0 && is_luma ? luma : 0;
        int quantisation = is_luma ? job->quantisation[k % 64] : 0;
        refused |= !sound || abs(value) > LARGEST || abs(value) * quantisation > LARGEST;
        if (number != known) known = number, place = number / unit_blocks * lumas + number % unit_blocks;
        if (is_luma && !refused) coefficients[64 * place + NATURAL_ORDER[k]] = value * quantisation;
    });
    if (refused) job->refused = 1;
    if (blocks + chunk.blocks >= total) job->complete = 1;
}

// The inverse DCT of Loeffler, Ligtenberg and Moschytz (1989), with the 13-bit constants and the
// rounding of libjpeg's accurate method. Returns the largest magnitude that went in.
template <int STEP, int SHIFT> __device__ __forceinline__ int transform(int *v) {
    int x[8], largest = 0;
    for (int i = 0; i < 8; ++i) x[i] = v[i * STEP], largest = max(largest, abs(x[i]));
    int turn = (x[2] + x[6]) * 4433, near = turn + x[2] * 6270, far = turn - x[6] * 15137;
    int sum = (x[0] + x[4]) * 8192, difference = (x[0] - x[4]) * 8192;
    int even[4] = {sum + near, difference + far, difference - far, sum - near};
    int all = (x[1] + x[3] + x[5] + x[7]) * 9633, a = (x[7] + x[1]) * -7373, b = (x[5] + x[3]) * -20995;
    int c = all - (x[7] + x[3]) * 16069, d = all - (x[5] + x[1]) * 3196;
    int odd[4] = {x[1] * 12299 + a + d, x[3] * 25172 + b + c, x[5] * 16819 + b + d, x[7] * 2446 + a + c};
    for (int i = 0; i < 4; ++i) {
        v[i * STEP] = (even[i] + odd[i] + (1 << (SHIFT - 1))) >> SHIFT;
        v[(7 - i) * STEP] = (even[i] - odd[i] + (1 << (SHIFT - 1))) >> SHIFT;
    }
    return largest;
}

struct alignas(16) Coefficients { short values[64]; };

// Launch: one thread for each block of luma. The rows of `pixels` span whole units.
extern "C" __global__ void write_pixels(Job *job, const short *coefficients, unsigned long long *pixels) {
    const int wide = job->luma_across, high = job->luma_down, units = job->units_across;
    int index = blockIdx.x * blockDim.x + threadIdx.x, unit = index / (wide * high), own = index % (wide * high);
    if (unit >= units * job->units_down) return;
    int v[64], largest = 0;
    const Coefficients block = ((const Coefficients *)coefficients)[index];
    for (int k = 0; k < 64; ++k) v[k] = block.values[k];
    for (int i = 0; i < 8; ++i) largest = max(largest, transform<8, 11>(v + i));
    pixels += (unit / units * high + own / wide) * 8 * units * wide + unit % units * wide + own % wide;
    for (int y = 0; y < 8; ++y) {
        largest = max(largest, transform<1, 18>(v + 8 * y));
        unsigned long long row = 0;
        for (int x = 7; x >= 0; --x) {
            largest = max(largest, 16 * abs(v[8 * y + x]));  // from 512 on, some builds wrap around
            row = row << 8 | min(max(v[8 * y + x] + 128, 0), 255);
        }
        pixels[y * units * wide] = row;
    }
    if (largest > LARGEST) job->refused = 1;
}
