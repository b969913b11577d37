// geometry_refine.comp: Levenberg-Marquardt on the best few hypotheses, with robust weights.
// Dispatch: for each pair a row of groups. Group k takes the k-th best of `hypothesis_count`. The first
//           of those is the best fit of the round before, and counts as the best if there is one.
// Reads:    searches[], correspondences[], shares[], hypotheses[].
// Writes:   fits[], each with the steepness that its errors suggest for the next round.
// Each iteration solves (J' W J / trace + damping I + gauge) step = -J' W r / trace, where W holds the
// matches' weights, `trace` is that of J' W J, and `gauge` sums g g' over gauge_directions(). A step
// is kept if it raises the score. The damping's factors and the test for convergence are tuned.
// A new hypothesis first has a wider limit, so that it finds the matches that it misses.
#include "geometry_steps.glsl"

layout(local_size_x = THREADS) in;
layout(std430, binding = 2) readonly buffer Hypotheses { Model hypotheses[]; };
layout(std430, binding = 3) writeonly buffer Fits { Model fits[]; };
layout(std430, binding = 4) readonly buffer Shares { float shares[]; };
uniform uint hypothesis_count;
uniform uint max_matches;  // the most matches that are used
uniform int iterations;
uniform int widened;  // the first iterations, in each of which the squared limit halves

const uint LANES = THREADS < 16 ? THREADS : 16;  // sums are reduced to this many, then to one

// The sums over matches: six 3x3 blocks of the upper triangle of J' W J, then J' W r, the score,
// the inliers, and the logarithms of their errors. Each match counts by its share.
const uint GRADIENT = 54u, SCORE = 63u, INLIERS = 64u, LOG_ERRORS = 65u, SUMS = 66u;
struct Sums { mat3 aa, ab, ac, bb, bc, cc, gradient; float score, inliers, log_errors; };
const float FINEST = 1e-5;  // the least u that is logged, since a model fits its own sample exactly

shared vec4 addends[3][THREADS], partial[21][LANES];  // columns of blocks, and the last three sums
shared float scores[256], latest[SUMS], accepted[SUMS];
shared float system[9][10];
shared uint slots[256], chosen;

#define PARALLEL_FOR(i, end) for (uint i = gl_LocalInvocationIndex; i < end; i += uint(THREADS))

// Sets `chosen` to the hypothesis whose rank is this group's number, or to ~0 if there is none.
// Of more than 256, only the best of those with one remainder by 256 is ranked.
void choose_hypothesis(uint first) {
    uint ranked = min(hypothesis_count, 256u);
    PARALLEL_FOR(i, ranked) {
        float most = hypotheses[first + i].score;
        uint slot = i;
        if (i == 0u && most > 0.0) most = 1e30;
        for (uint j = i + 256u; j < hypothesis_count; j += 256u) {
            float score = hypotheses[first + j].score;
            if (score > most) slot = j, most = score;
        }
        scores[i] = most, slots[i] = slot;
    }
    if (gl_LocalInvocationIndex == 0u) chosen = ~0u;
    barrier();
    PARALLEL_FOR(i, ranked) {
        float score = scores[i];
        uint better = 0u;
        for (uint j = 0u; score > 0.0 && j < ranked && better <= gl_WorkGroupID.x; ++j) {
            float other = scores[j];
            better += uint(other > score || other == score && j < i);
        }
        if (score > 0.0 && better == gl_WorkGroupID.x) chosen = slots[i];
    }
    barrier();
}

void add(inout Sums sums, Linearised row, float weight) {
    mat3 j = row.jacobian, w = j * weight;
    sums.aa += outerProduct(w[0], j[0]), sums.ab += outerProduct(w[0], j[1]), sums.ac += outerProduct(w[0], j[2]);
    sums.bb += outerProduct(w[1], j[1]), sums.bc += outerProduct(w[1], j[2]), sums.cc += outerProduct(w[2], j[2]);
    sums.gradient += w * row.residual;
}

// Sums one block and one number over the threads, into LANES partial sums.
void reduce(uint number, mat3 block, float extra) {
    uint thread = gl_LocalInvocationIndex;
    addends[0][thread] = vec4(block[0], extra);
    addends[1][thread] = vec4(block[1], 0), addends[2][thread] = vec4(block[2], 0);
    barrier();
    PARALLEL_FOR(i, 3u * LANES) {
        vec4 sum = vec4(0);
        for (uint k = 0u; k < uint(THREADS); k += LANES) sum += addends[i / LANES][k + i % LANES];
        partial[3u * number + i / LANES][i % LANES] = sum;
    }
    barrier();
}

// Puts a model's sums in `latest`. `limit` bounds the squared error.
void evaluate(Model model, Search search, float limit, float steepness) {
    Normalisation by = normalisation_of(search);
    Sums sums = Sums(mat3(0), mat3(0), mat3(0), mat3(0), mat3(0), mat3(0), mat3(0), 0.0, 0.0, 0.0);
    PARALLEL_FOR(i, min(search.span.count, max_matches)) {
        uint row = search.span.first + subsampled(i, max_matches, search.span.count);
        Correspondence match = correspondences[row];
        vec4 points = normalised(points_of(match), by);
        float u = squared_error(model, points, by.scale) / limit, k = steepness / coarseness(match), share = shares[row];
        if (is_less(u, 1.0)) {
            for (int axis = 0; axis < (EPIPOLAR ? 1 : 2); ++axis)
                add(sums, linearise(model, points, by.scale, axis), share * match_weight(u, k));
            sums.score += share * match_score(u, k), sums.inliers += share;
            sums.log_errors += share * log2(max(u, FINEST) / coarseness(match));
        }
    }
    reduce(0u, sums.aa, sums.score), reduce(1u, sums.ab, sums.inliers), reduce(2u, sums.ac, sums.log_errors);
    reduce(3u, sums.bb, 0.0), reduce(4u, sums.bc, 0.0), reduce(5u, sums.cc, 0.0), reduce(6u, sums.gradient, 0.0);
    PARALLEL_FOR(column, 21u) {
        vec4 sum = vec4(0);
        for (uint lane = 0u; lane < LANES; ++lane) sum += partial[column][lane];
        latest[3u * column] = sum.x, latest[3u * column + 1u] = sum.y, latest[3u * column + 2u] = sum.z;
        if (column < 9u && column % 3u == 0u) latest[SCORE + column / 3u] = sum.w;
    }
    barrier();
}

// One element of J' W J, for the last model that was kept.
float normal_matrix(uint row, uint column) {
    uint low = min(row, column), high = max(row, column), band = low / 3u;
    return accepted[9u * (band * (5u - band) / 2u + high / 3u) + high % 3u * 3u + low % 3u];
}

// Solves for the step by Gauss-Jordan elimination, which leaves the pivots on the diagonal of `system`.
// The matrix is positive definite, so no rows need be swapped.
mat3 damped_step(Model model, float damping) {
    mat3 first, second;
    gauge_directions(model, first, second);
    float trace = 1e-30;
    for (uint i = 0u; i < 9u; ++i) trace += normal_matrix(i, i);
    PARALLEL_FOR(i, 90u) {
        uint r = i / 10u, c = min(i % 10u, 8u);
        float gauge = first[r / 3u][r % 3u] * first[c / 3u][c % 3u] + second[r / 3u][r % 3u] * second[c / 3u][c % 3u];
        float element = normal_matrix(r, c) / trace + gauge + (r == c ? damping : 0.0);
        system[r][i % 10u] = i % 10u == 9u ? -accepted[GRADIENT + r] / trace : element;
    }
    barrier();
    for (uint k = 0u; k < 9u; ++k) {
        PARALLEL_FOR(i, 9u * (9u - k)) {
            uint r = i % 9u, c = k + 1u + i / 9u;
            if (r != k) system[r][c] -= system[r][k] / system[k][k] * system[k][c];
        }
        barrier();
    }
#define SOLVED(i) system[i][9] / system[i][i]
    return mat3(SOLVED(0), SOLVED(1), SOLVED(2), SOLVED(3), SOLVED(4), SOLVED(5), SOLVED(6), SOLVED(7), SOLVED(8));
}

// The standard deviation of log(focal), for errors of one pixel. It is the last parameter, so its
// pivot is its Schur complement: one over its variance when all else is free, times the weights,
// which are about 1 + k. A pivot near float32's rounding means that it is not determined at all.
float focal_uncertainty(Model model, float k) {
    damped_step(model, 1e-9);
    float trace = 0.0, pivot = system[6][6];
    for (uint i = 0u; i < 9u; ++i) trace += normal_matrix(i, i);
    return is_less(1e-6, pivot) ? inversesqrt(pivot * trace / (1.0 + k)) : 1e9;
}

void main() {
    uint first = gl_WorkGroupID.y * hypothesis_count, fit = first_fit(MODEL) + gl_WorkGroupID.x;
    choose_hypothesis(first);
    if (chosen == ~0u) {
        if (gl_LocalInvocationIndex == 0u) fits[fit].score = 0.0;
        return;
    }
    Search search = searches[gl_WorkGroupID.y];
    Model best = hypotheses[first + chosen], trial = best;
    float damping = 1e-6, steepness = best.steepness;
    for (int i = chosen == 0u ? widened : 0; i < iterations; ++i) {
        evaluate(trial, search, max_error * max_error * exp2(float(max(widened - i, 0))), steepness);
        float improvement = latest[SCORE] - best.score;
        if (i <= widened || improvement > 0.0) {
            PARALLEL_FOR(sum, SUMS) accepted[sum] = latest[sum];
            best = trial, best.score = latest[SCORE];
            damping = max(0.1 * damping, 1e-8);
        } else {
            damping *= 100.0;
        }
        barrier();
        if (i > widened && abs(improvement) < 0.01 + 5e-5 * best.score || damping > 1.0 || i + 1 == iterations) break;
        trial = updated(best, damped_step(best, damping));
    }
#if MODEL == SHARED_FOCAL
    barrier();
    best.focal_uncertainty = focal_uncertainty(best, steepness / UNKNOWN_COARSENESS);
#endif
    best.inlier_ratio = accepted[INLIERS] / float(min(search.span.count, max_matches));
    float typical = exp2(accepted[LOG_ERRORS] / max(accepted[INLIERS], 1e-6));
    best.steepness = steepness_for(typical, accepted[INLIERS] / float(SAMPLE));
    if (gl_LocalInvocationIndex == 0u) fits[fit] = best;
}
