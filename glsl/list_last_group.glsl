// list_last_group.glsl: lets a dispatch end with a step that needs the results of all its groups.
// The groups must have 256 threads.
#include "extract_state.glsl"

shared uint addends[256], sixteens[16];
shared bool finished_last;

// The sum of `value` over the threads up to and including this one.
uint running_sum(uint value) {
    uint thread = gl_LocalInvocationIndex, sum = 0u;
    barrier();
    addends[thread] = value;
    barrier();
    for (uint i = thread & ~15u; i <= thread; ++i) sum += addends[i];
    if (thread % 16u == 15u) sixteens[thread / 16u] = sum;
    barrier();
    for (uint i = 0u; i < thread / 16u; ++i) sum += sixteens[i];
    return sum;
}

// True in one group only, which then sees what all the others wrote to coherent buffers.
bool last_to_finish() {
    memoryBarrierBuffer();
    barrier();
    if (gl_LocalInvocationIndex == 0u) {
        uint groups = gl_NumWorkGroups.x * gl_NumWorkGroups.y;
        finished_last = atomicAdd(state.finished_groups, 1u) == groups - 1u;
        if (finished_last) state.finished_groups = 0u;
    }
    memoryBarrierBuffer();
    barrier();
    return finished_last;
}
