// geometry_inliers.comp: finds the inliers of a pair's best model, and measures the evidence for it.
// Dispatch: one group for each pair.
// Reads:    searches[], correspondences[], fits[].
// Writes:   for the host, estimates[]; and if there is a model, the squared errors[] of the inliers,
//           with -1 for the other matches.
// `siftgpu/geometry/evidence.py` decides from the evidence whether the model could be chance.
// Inliers in one place are evidence only once. Up to LISTED of them are compared with each other. More
// are told apart by their exact positions, and all count at OWN_LEVEL.
#include "geometry_best.glsl"
#include "group_sum.glsl"

layout(local_size_x = 256) in;
layout(std430, binding = 6) writeonly buffer Estimates { Estimate estimates[]; };
layout(std430, binding = 7) writeonly buffer Errors { float errors[]; };

const uint WORDS = 2048u;
const float FAR = 300.0;  // mean distances. The moments of a point beyond would swamp all others in float32

shared uint seen[2u * WORDS];  // for each image, a bit at the hash of each inlier's position
shared uint inliers, distinct_points[2], places[LEVELS], chance_hits[LEVELS];
shared vec4 listed[LISTED];  // inliers, in no fixed order
shared float listed_errors[LISTED];
shared uint listed_rows[LISTED];

// The finest level whose limit a squared error is within, or -1 if there is none.
int level_of(float error) {
    float u = error / (max_error * max_error);
    int level = min(OWN_LEVEL + int(floor(-log2(clamp(u, 1e-6, 1e6)))), LEVELS - 1);
    return is_at_most(u, exp2(float(OWN_LEVEL))) ? max(level, 0) : -1;
}

// Whether two matches lie in one place of the first image, and of the second.
bvec2 in_one_place(vec4 first, vec4 second, vec4 per_place) {
    vec4 offset = (first - second) * per_place;
    return lessThan(vec2(dot(offset.xy, offset.xy), dot(offset.zw, offset.zw)), vec2(1));
}

void count_position(uint image, vec2 position) {
    uvec2 bits = floatBitsToUint(position + 0.0);
    uint bit = hashed(hashed(bits.x) + bits.y) % (32u * WORDS), mask = 1u << bit % 32u;
    if ((atomicOr(seen[image * WORDS + bit / 32u], mask) & mask) == 0u) atomicAdd(distinct_points[image], 1u);
}

// Counts this thread's listed inlier, unless one with a smaller error shares a place with it.
void count_listed_place(uint thread, vec4 per_place) {
    vec4 points = listed[thread];
    float error = listed_errors[thread];
    uint row = listed_rows[thread], beaten = 0u;
    for (uint i = 0u; i < inliers; ++i) {
        bool is_better = listed_errors[i] < error || listed_errors[i] == error && listed_rows[i] < row;
        beaten |= uint(is_better) & uint(any(in_one_place(points, listed[i], per_place)));
    }
    if (beaten == 0u) atomicAdd(places[max(level_of(error), OWN_LEVEL)], 1u);
}

// How often does the model fit by chance? Pair one match's first point with another's second.
// If the two share a place, that only repeats one of them, which the count of places has allowed for.
void count_chance_hits(uint thread, Model model, Search search) {
    Normalisation by = normalisation_of(search);
    uint first = search.span.first, count = search.span.count;
    for (uint trial = thread; trial < uint(CHANCE_TRIALS); trial += 256u) {
        uint random = hashed(hashed(seed) + trial), i = random % count;
        uint j = (i + 1u + hashed(random) % max(count - 1u, 1u)) % count;
        vec4 one = points_of(correspondences[first + i]), other = points_of(correspondences[first + j]);
        int level = level_of(squared_error(model, normalised(vec4(one.xy, other.zw), by), by.scale));
        bvec2 shared_place = in_one_place(one, other, search.per_place);
        bool repeats = inliers <= LISTED ? any(shared_place) : all(shared_place);
        if (level >= 0 && !repeats) atomicAdd(chance_hits[level], 1u);
    }
}

// Do the inliers lie on a line? Takes the smaller eigenvalue of their covariance in each image, from
// the means of x, of x^2 and of x y. A map's first image may have other units, so it is scaled to the second.
float minor_variance(vec4 mean, vec4 squares, vec2 products) {
    vec4 variances = squares - mean * mean;
    vec2 covariances = products - mean.xz * mean.yw, middle = 0.5 * (variances.xz + variances.yw);
    vec2 gap = 0.5 * (variances.xz - variances.yw);
    vec2 least = middle - vec2(length(vec2(gap.x, covariances.x)), length(vec2(gap.y, covariances.y)));
    return min(EPIPOLAR ? least.x : least.x / max(middle.x, 1e-30) * middle.y, least.y);
}

mat3 shift(vec2 by) {
    return mat3(1, 0, 0, 0, 1, 0, by, 1);
}

mat3 scaling(vec2 by) {
    return mat3(by.x, 0, 0, 0, by.y, 0, 0, 0, 1);
}

// Undoes the normalisations N1 and N2: F becomes N2' F N1, and H becomes inverse(N2) H N1.
void write_factors(uint pair, mat3 matrix, Normalisation by) {
#if EPIPOLAR
    matrix = scaling(by.scale.zw) * matrix * scaling(by.scale.xy);
#elif MODEL <= RIGID
    matrix[2].xy /= by.scale.zw;
#else
    matrix = scaling(1.0 / by.scale.zw) * matrix * scaling(by.scale.xy);
#endif
    estimates[pair].factors[0] = shift(-by.centre.xy);
    estimates[pair].factors[1] = matrix;
    estimates[pair].factors[2] = EPIPOLAR ? transpose(shift(-by.centre.zw)) : shift(by.centre.zw);
}

void main() {
    uint thread = gl_LocalInvocationIndex, pair = gl_WorkGroupID.y;
    Search search = searches[pair];
    Model model = best_fit(MODEL);
    if (model.score == 0.0) {
        if (thread == 0u) estimates[pair].inliers = 0u, estimates[pair].serial = search.serial;
        return;
    }
    for (uint i = thread; i < 2u * WORDS; i += 256u) seen[i] = 0u;
    if (thread < uint(LEVELS)) places[thread] = 0u, chance_hits[thread] = 0u;
    if (thread == 0u) inliers = distinct_points[0] = distinct_points[1] = 0u;
    barrier();

    Normalisation by = normalisation_of(search);
    float limit = max_error * max_error;
    vec4 sums = vec4(0), squares = vec4(0), products = vec4(0);  // the last: x y in each image, and a count
    for (uint i = thread; i < search.span.count; i += 256u) {
        vec4 points = points_of(correspondences[search.span.first + i]), centred = points - search.hartley.centre;
        float error = squared_error(model, normalised(points, by), by.scale);
        errors[search.span.first + i] = is_at_most(error, limit) ? error : -1.0;
        if (is_at_most(error, limit)) {
            count_position(0u, points.xy), count_position(1u, points.zw);
            uint slot = atomicAdd(inliers, 1u);
            if (slot < LISTED) listed[slot] = points, listed_errors[slot] = error, listed_rows[slot] = i;
            if (all(lessThan(abs(centred) * search.hartley.scale, vec4(FAR))))
                sums += centred, squares += centred * centred, products += vec4(centred.xz * centred.yw, 1, 0);
        }
    }
    barrier();
    if (inliers <= LISTED && thread < inliers) count_listed_place(thread, search.per_place);
    if (inliers > LISTED && thread == 0u) {
        uint distinct = min(distinct_points[0], distinct_points[1]);
        places[OWN_LEVEL] = distinct > 16u * WORDS ? inliers : distinct;  // too many for the bits to count
    }
    count_chance_hits(thread, model, search);
    sums = sum_over_group(sums), squares = sum_over_group(squares), products = sum_over_group(products);

    if (thread < uint(LEVELS)) {
        estimates[pair].places[thread] = places[thread];
        estimates[pair].chance_hits[thread] = chance_hits[thread];
    }
    if (thread > 0u) return;
    float summed = max(products.z, 1.0);
    write_factors(pair, model.matrix, by);
    estimates[pair].rotation = model.rotation, estimates[pair].translation = model.translation;
    estimates[pair].focal = model.focal, estimates[pair].focal_uncertainty = model.focal_uncertainty;
    estimates[pair].inliers = inliers, estimates[pair].samples_needed = samples_needed(model);
    estimates[pair].minor_variance = minor_variance(sums / summed, squares / summed, products.xy / summed);
    estimates[pair].serial = search.serial;
}
