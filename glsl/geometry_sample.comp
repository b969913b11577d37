// geometry_sample.comp: one round of RANSAC's hypotheses.
// Dispatch: for each pair a row of groups. A thread draws one sample, solves it and scores it.
// Reads:    searches[], correspondences[], and the fits[] of earlier rounds and other models.
// Writes:   hypotheses[]: each group's best. Groups that the fits so far make needless give none.
// Samples are drawn from, and scored on, at most SCORED of the matches. Refinement sees the rest.
#include "geometry_best.glsl"
#include "geometry_solvers.glsl"

layout(local_size_x = 64) in;
layout(std430, binding = 2) writeonly buffer Hypotheses { Model hypotheses[]; };
uniform uint round_number;

const uint ALWAYS = 16u;  // groups that run however good the fit is
const float CONFIDENCE = 0.9999;
const float NEAR = 4.0;      // limits, squared, within which a match fits the model that guides
const float LENIENCE = 0.3;  // of the gain's steepness, for a model that is not yet refined

shared vec4 points[SCORED];
shared vec2 traits[SCORED];  // the descriptors' distance, and the gain's steepness
shared bool fitting[SCORED];  // to the model that guides this group's draws
shared uint winner;

// How a group draws its samples.
const int ANYWHERE = 0, AMONG_INLIERS = 1, OFF_THE_PLANE = 2;

// Not every sample of inliers leads to the model, so several are wanted.
bool is_needless(Model best, uint count) {
    float share = best.score > 0.0 ? float(best.inliers) / float(count) : 0.0;
    float success = pow(share, float(SAMPLE)) * (HAS_POSE ? 0.1 : 0.3);
    return gl_WorkGroupID.x >= ALWAYS && 64.0 * float(gl_WorkGroupID.x) * success > -log(1.0 - CONFIDENCE);
}

// Each match is the nearest by descriptor of a few `entrants`. That favours the distinctive ones as
// PROSAC does (Chum and Matas 2005), with no sorting.
void draw_sample(uint count, int way, uint entrants) {
    for (int i = 0; i < SAMPLE; ++i) {
        bool accepted = false;
        for (int tries = 0; tries < 48 && !accepted; ++tries) {
            uint pick = random_below(count);
            for (uint k = 1u; k < entrants && tries < 4; ++k) {
                uint rival = random_below(count);
                pick = traits[rival].x < traits[pick].x ? rival : pick;
            }
            drawn[i] = points[pick];
            accepted = way == ANYWHERE || fitting[pick] == (way == AMONG_INLIERS || i >= 2);
            for (int j = 0; j < i; ++j) accepted = accepted && drawn[j].xy != drawn[i].xy;
        }
    }
}

void main() {
    uint thread = gl_LocalInvocationIndex, group = gl_WorkGroupID.x;
    uint slot = gl_WorkGroupID.y * gl_NumWorkGroups.x + group;
    Search search = searches[gl_WorkGroupID.y];
    Model own = best_fit(MODEL);
    if (!is_wanted(search) || is_needless(own, search.span.count)) {
        if (thread == 0u) hypotheses[slot].score = 0.0;
        return;
    }

    // A focal length is sought among the inliers of the fundamental matrix. Otherwise some groups
    // look beyond a dominant plane, and some for a better model among the best one's inliers.
    int way = MODEL == SHARED_FOCAL || group % 8u == 1u ? AMONG_INLIERS : ANYWHERE;
    if (EPIPOLAR && MODEL != SHARED_FOCAL && group % 8u == 0u) way = OFF_THE_PLANE;
    Model guide = best_fit(way == OFF_THE_PLANE ? HOMOGRAPHY : MODEL == SHARED_FOCAL ? FUNDAMENTAL : MODEL);
    if (guide.score == 0.0) way = ANYWHERE;

    Normalisation by = normalisation_of(search);
    uint count = min(search.span.count, SCORED);
    float limit = max_error * max_error;
    for (uint i = thread; i < (count + 3u & ~3u); i += 64u) {
        Correspondence match = correspondences[search.span.first + thinned(min(i, count - 1u), SCORED, search.span.count)];
        vec4 spread = normalised(points_of(match), search.spread);
        points[i] = normalised(points_of(match), by);
        traits[i] = vec2(match.distance, LENIENCE * steepness(vec2(match.first.z, match.second.z)));
        if (way == OFF_THE_PLANE) fitting[i] = transfer_error(guide.matrix, spread, search.spread.scale) < NEAR * limit;
        else if (MODEL == SHARED_FOCAL) fitting[i] = sampson_error(guide.matrix, spread, search.spread.scale) < limit;
        else fitting[i] = squared_error(guide, points[i], by.scale) < NEAR * limit;
    }
    if (thread == 0u) winner = 0u;
    barrier();

    random_state = hashed(hashed(hashed(seed) + search.span.count) + (round_number << 24 | group << 6 | thread));
    draw_sample(count, way, way == ANYWHERE ? 1u + group % 4u : 1u);
    Model model;
    bool solved = solve(model);
#if MODEL == FUNDAMENTAL
    if (way == OFF_THE_PLANE) model = plane_and_parallax(guide.matrix), solved = true;
#endif
    if (group == 2u && thread == 0u && own.score > 0.0) model = own, solved = true;  // to be refined further

    // Four at a time, so that a thread need not wait for each.
    vec4 gains = vec4(0);
#define GAIN(k) gain(squared_error(model, points[i + k], by.scale) / limit, traits[i + k].y)
    for (uint i = 0u; solved && i < count; i += 4u)
        gains += vec4(GAIN(0u), GAIN(1u), GAIN(2u), GAIN(3u)) * vec4(lessThan(i + uvec4(0, 1, 2, 3), uvec4(count)));
    model.score = gains.x + gains.y + gains.z + gains.w;

    uint key = floatBitsToUint(model.score) & ~63u | thread;
    atomicMax(winner, key);
    barrier();
    if (key == winner) hypotheses[slot] = model;
}
