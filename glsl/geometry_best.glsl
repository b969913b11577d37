// geometry_best.glsl: reading the models that earlier dispatches have refined.
#include "geometry_models.glsl"

layout(std430, binding = 3) readonly buffer Fits { Model fits[]; };

// The first of the best. Its score is zero if none was found.
Model best_fit(int model) {
    uint first = first_fit(model), best = first;
    for (uint i = first + 1u; i < first + FITS; ++i) best = fits[i].score > fits[best].score ? i : best;
    return fits[best];
}
