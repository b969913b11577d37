// prelude_webgpu.glsl: begins every program on WebGPU, and stands in for what wgpu's translator, naga,
// lacks. prelude_opengl.glsl says what the names mean.

#define COHERENT_GROUPS 0
#define COMBINED_SAMPLERS 0
#define MOST_THREADS 256  // Metal allows 1024 only to a program that needs few registers

#define coherent
#define precise
#define writeonly

// naga adds a counter to every loop, after which the driver no longer unrolls it.
#define ROUND(n, i, count, statement) if (n < (count)) { int i = n; statement }
#define ROUNDS(n, i, count, statement) \
    ROUND(n, i, count, statement) ROUND(n + 1, i, count, statement) \
    ROUND(n + 2, i, count, statement) ROUND(n + 3, i, count, statement)
#define FOR_FEW(i, count, statement) { \
    ROUNDS(0, i, count, statement) ROUNDS(4, i, count, statement) \
    ROUNDS(8, i, count, statement) ROUNDS(12, i, count, statement) \
    if ((count) > 16) for (int i = 16; i < (count); ++i) statement }

// Metal compiles with fast math, which may turn !(a < b) into a >= b. So NaN is told by its bits.
bool are_numbers(float a, float b) {
    return max(floatBitsToUint(a) << 1, floatBitsToUint(b) << 1) <= 0xFF000000u;
}
bool is_less(float a, float b) { return are_numbers(a, b) && a < b; }
bool is_at_most(float a, float b) { return are_numbers(a, b) && a <= b; }

// naga gives these the type of their argument, so that must be signed.
int bit_count(uint x) { return bitCount(int(x)); }
ivec4 bit_count(uvec4 x) { return bitCount(ivec4(x)); }
int lowest_bit(uint x) { return findLSB(int(x)); }
ivec4 lowest_bit(uvec4 x) { return findLSB(ivec4(x)); }
int highest_bit(uint x) { return x >= 0x80000000u ? 31 : findMSB(int(x)); }
#define bitCount bit_count
#define findLSB lowest_bit
#define findMSB highest_bit

// Long multiplication, with digits of 16 bits.
void multiply_wide(uint a, uint b, out uint high, out uint low) {
    uint first = (a >> 16) * (b & 0xFFFFu) + ((a & 0xFFFFu) * (b & 0xFFFFu) >> 16);
    uint second = (a & 0xFFFFu) * (b >> 16) + (first & 0xFFFFu);
    high = (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16);
    low = a * b;
}
#define umulExtended multiply_wide

// naga cannot write these two in Metal's language.
mat2 inverse_of(mat2 m) {
    return mat2(m[1][1], -m[0][1], -m[1][0], m[0][0]) * (1.0 / (m[0][0] * m[1][1] - m[1][0] * m[0][1]));
}
mat3 inverse_of(mat3 m) {
    mat3 cofactors = mat3(cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1]));
    return transpose(cofactors) * (1.0 / dot(m[0], cofactors[0]));
}
mat3 outer_product(vec3 a, vec3 b) { return mat3(a * b.x, a * b.y, a * b.z); }
mat4 outer_product(vec4 a, vec4 b) { return mat4(a * b.x, a * b.y, a * b.z, a * b.w); }
#define inverse inverse_of
#define outerProduct outer_product
