// extract_bands.glsl: which part of a stage's work this dispatch does.
// Work that would keep the device busy for too long is BANDED: it is cut into several dispatches.
#include "grid.glsl"

#if BANDED
uniform uvec2 band;  // the first group or list item, and the one after the last
#else
const uvec2 band = uvec2(0u, 0xFFFFFFFFu);
#endif

// Counted through all bands. Only the last band has spare groups.
uint group_number() {
    return band.x + group_index();
}

// Shares out a list whose length only the GPU knows. An indirect dispatch would fit the grid to the
// list instead, but costs NVIDIA's driver as much as five direct ones.
#define FOR_THIS_GROUPS_ITEMS(i, length) \
    for (uint i = group_number(), end = min(length, band.y); i < end; \
         i += gl_NumWorkGroups.x * gl_NumWorkGroups.y)
