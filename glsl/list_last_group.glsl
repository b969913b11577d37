// list_last_group.glsl: lets a dispatch end with a step that needs the results of all its groups.
// The program defines each_group() and last_group() in place of main(). Groups have 256 threads.
#include "extract_state.glsl"

layout(local_size_x = 256) in;

void each_group();
void last_group();

shared uint addends[256], sixteens[16];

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

#if COHERENT_GROUPS
shared bool finished_last;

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

void main() {
    each_group();
    if (last_to_finish()) last_group();
}

#else
uniform bool finishing;  // the back end sees this name, and dispatches one more group with it set

void main() {
    if (finishing) last_group();
    else each_group();
}
#endif
