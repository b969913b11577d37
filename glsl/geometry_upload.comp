// geometry_upload.comp: copies correspondences from the host's memory to the GPU's, since the search
// reads them many times. That is quicker than OpenGL's own upload.
// Dispatch: for each pair a row of any number of groups.
// Reads:    spans[], given[].
// Writes:   correspondences[].
#include "correspondence.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 0) writeonly buffer Correspondences { Correspondence correspondences[]; };
layout(std430, binding = 1) readonly buffer Given { Correspondence given[]; };
layout(std430, binding = 5) readonly buffer Spans { Span spans[]; };

void main() {
    Span span = spans[gl_WorkGroupID.y];
    for (uint i = gl_GlobalInvocationID.x; i < span.count; i += 256u * gl_NumWorkGroups.x)
        correspondences[span.first + i] = given[span.first + i];
}
