// group_sum.glsl: a sum over a group of 256 threads, in a fixed order. Every thread gets it.

shared vec4 addends[256];

vec4 sum_over_group(vec4 value) {
    uint thread = gl_LocalInvocationIndex;
    barrier();
    addends[thread] = value;
    barrier();
    for (uint i = 1u; i < 16u && thread < 16u; ++i) addends[thread] += addends[thread + 16u * i];
    barrier();
    vec4 sum = vec4(0);
    for (uint i = 0u; i < 16u; ++i) sum += addends[i];
    return sum;
}
