// buffer_fill.comp: fills a buffer, for a back end whose driver can only fill it with zeros.
// Dispatch: one group for each GROUP_WORDS words.
// Writes:   `word` into the first `count` of target[].

const uint GROUP_WORDS = 1024u;
layout(local_size_x = 256) in;
layout(std430, binding = 0) writeonly buffer Target { uint target[]; };
uniform uint word, count;

void main() {
    for (uint i = gl_LocalInvocationIndex; i < GROUP_WORDS; i += 256u) {
        uint index = gl_WorkGroupID.x * GROUP_WORDS + i;
        if (index < count) target[index] = word;
    }
}
