// retrieval_index.glsl: a shard of the inverted file, which holds up to SHARD images.
// It has an entry for each feature, sorted by word and then by image. An entry is a code and an owner.

const uint SHARD = 512u;
const uint MOST_WANTED = 2048u;  // neighbours of an image

struct Member {
    uint number;   // the image's, in the results
    uint piece;    // images of the same piece are not each other's neighbours
    float weight;  // one over the root of its number of features
};

uint word_of(uint owner) { return owner >> 16; }
uint member_of(uint owner) { return owner >> 4 & 0xFFFu; }

// An image's n entries of one word, such as a row of windows, each count for 1 / sqrt(n).
uint sixteenths_of(uint owner) { return (owner & 15u) + 1u; }
