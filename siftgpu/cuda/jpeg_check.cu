// jpeg_check.cu: whether the codes of baseline JPEG files are sound. It makes no pixels.
//
// nvJPEG decodes a damaged file without a word, and to other pixels than libjpeg does.
// The codes are cut into chunks, one for each thread. Where a chunk's first code begins is not
// known, but a Huffman decoder that starts at a wrong place soon falls into step. So each thread
// guesses, and walks again from where its neighbour ended (Klein and Wiseman, 2003).

// By the next bits: a code's length above its symbol, or 0. The quick part stays in the cache.
const int QUICK_BITS = 10;
struct Table { unsigned short full[1 << 16], quick[1 << QUICK_BITS]; };

struct Scan {
    const unsigned char *codes;
    const Table *tables[6];              // each component's DC and AC
    long long luma_blocks, unit_blocks;  // in one unit (MCU), which has luma first
    long long quantisation[64];          // of luma, in the order of the codes
};

// A state is the bits of the next chunk that have been used, the block in the unit, and the
// coefficient in the block: 8 bits each. The host writes the first two lines, and -1 as `start`.
struct Chunk {
    int scan, first, last;   // bytes of the scan's codes
    int opens, limit;        // whether a restart interval begins with it, and where that ends
    int start, end;          // states
    int sound, units;
    int step, lowest, highest;  // of luma's DC, counted from the chunk's start
};

// Eight-bit pixels give a block 2^20 at most. Far above that, decoders overflow in their own ways.
const float MOST_ENERGY = 1 << 21;

// Launch: one thread for each chunk; several times, until each starts where the one before ends.
extern "C" __global__ void walk_codes(const Scan *__restrict__ scans, Chunk *chunks, long long count) {
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (index >= count) return;
    Chunk chunk = chunks[index];
    int start = chunk.opens ? 0 : chunks[index - 1].end;
    if (start == chunk.start) return;

    const Scan &scan = scans[chunk.scan];
    const unsigned char *codes = scan.codes;
    const int lumas = scan.luma_blocks, blocks = scan.unit_blocks;
    const bool closes = chunk.last == chunk.limit;
    int at = chunk.first + (!chunk.opens && codes[chunk.first - 1] == 0xFF);  // a zero follows each
    unsigned long long window = 0;
    int held = 0, own = 0;  // bits in the window, and those of them that are this chunk's
    int used = start >> 16, block = start >> 8 & 255, k = start & 255;
    int units = 0, step = 0, lowest = 0, highest = 0;
    float energy = 0;
    bool sound = true;
    while (true) {
        const Table *table = scan.tables[2 * max(block - lumas + 1, 0) + (k > 0)];
        for (window <<= used, held -= used, own -= used; held < 32; held += 8) {
            unsigned long long byte = at < chunk.limit ? __ldg(codes + at) : 0xFF;
            window |= byte << (56 - max(held, 0)) << max(-held, 0);
            own += 8 * (at < chunk.last), at += 1 + (byte == 0xFF);
        }
        unsigned next = window >> 32;
        bool padding = closes && own < 8 && next == ~0u && block == 0 && k == 0;
        if (own <= 0 || padding) break;

        int entry = __ldg(table->quick + (next >> (32 - QUICK_BITS)));
        if (entry >> 8 > QUICK_BITS) entry = __ldg(table->full + (next >> 16));
        int length = max(entry >> 8, 1), zeros = entry >> 4 & 15, size = entry & 15;
        int value = next << length >> 1 >> (31 - size);
        if (2 * value < 1 << size) value -= (1 << size) - 1;
        used = length + size;
        if (k == 0) {
            step += block < lumas ? value : 0, lowest = min(lowest, step), highest = max(highest, step);
            energy = 0;
        } else if (size == 0) {
            sound &= zeros == 0 || (zeros == 15 && k < 48);
            k = zeros == 15 ? k + 15 : 63;
        } else {
            k += zeros;
            float amplitude = block < lumas ? value * (int)scan.quantisation[k % 64] : 0;
            energy += amplitude * amplitude;
            sound &= k < 64 && size <= 10 && energy <= MOST_ENERGY;
        }
        sound &= entry != 0;
        if (++k >= 64) k = 0, ++block;
        if (block == blocks) block = 0, ++units;
    }
    chunk.start = start, chunk.end = max(-own, 0) << 16 | block << 8 | k;
    chunk.sound = sound && (!closes || chunk.end == 0), chunk.units = units;
    chunk.step = step, chunk.lowest = lowest, chunk.highest = highest;
    chunks[index] = chunk;
}
