// geometry.glsl: the records that the steps of RANSAC share, and how well a match fits a model.
//
// A dispatch has one row of groups for each pair of images. No group looks at another row, and sums
// run in a fixed order, so a pair's result does not depend on its batch.
// Models are found in normalised coordinates, where float32 is enough. Errors are in pixels.
#include "correspondence.glsl"

// The values of MODEL. SHARED_FOCAL is an essential matrix with one unknown focal length.
#define SIMILARITY 0
#define AFFINE 1
#define HOMOGRAPHY 2
#define FUNDAMENTAL 3
#define ESSENTIAL 4
#define SHARED_FOCAL 5
const uint MODELS = 6u;
const uint FITS = 12u;  // refined models kept of each kind, over all rounds
const uint SCORED = 512u;  // matches at most that a hypothesis is scored on

// A pixel x becomes (x - centre) * scale. Both hold the first image's x and y, then the second's.
struct Normalisation {
    vec4 centre;
    vec4 scale;
};

struct Problem {
    Normalisation cameras;  // principal points, and one over the focal lengths or their guess
    uint wanted;            // one bit for each value of MODEL
    uint serial;            // of the run, which its results carry back
};

struct Model {
    mat3 matrix;    // normalised
    mat3 rotation;  // this and the next two: of essential matrices only
    vec3 translation;
    float focal;  // relative to the cameras'
    float score;  // the sum of the matches' gains; zero for no model
    uint inliers;
    float focal_spread;  // its relative standard deviation, if the errors' is one pixel
};

// A pair's state between dispatches.
struct Search {
    Normalisation spread;  // to zero mean and unit spread (Hartley 1997)
    Normalisation cameras;
    Span span;
    uint wanted;
    uint serial;
};

// What the host is told of a pair's best model of one kind.
struct Verdict {
    mat3 matrix;
    mat3 rotation;
    vec3 translation;
    float focal;
    float focal_spread;
    uint inliers;
    uint places;       // that the inliers lie at, in the image with fewer
    uint chance_hits;  // wrong pairings of the points that fit the model, in CHANCE_TRIALS
    float breadth;     // the inliers' variance across their best line, in the image with less
    uint serial;
};

uniform float max_error;
uniform uint seed;

vec4 normalised(vec4 points, Normalisation by) {
    return (points - by.centre) * by.scale;
}

// The PCG hash (Jarzynski and Olano 2020).
uint hashed(uint number) {
    number = number * 747796405u + 2891336453u;
    number = (number >> (number >> 28) + 4u ^ number) * 277803737u;
    return number >> 22 ^ number;
}

// Item `i` of `most` that are spread over `count`; all of them if there are no more than that.
uint thinned(uint i, uint most, uint count) {
    if (count <= most) return i;
    uint whole = count / most, rest = count % most;
    return i * whole + i * rest / most + hashed(i) % whole;
}

// Squared errors, for points that were normalised with `scale`.
float sampson_error(mat3 matrix, vec4 points, vec4 scale) {
    vec3 q = vec3(points.zw, 1), line = matrix * vec3(points.xy, 1);
    vec4 slope = vec4((q * matrix).xy, line.xy) * scale;
    float residual = dot(q, line);
    return residual * residual / max(dot(slope, slope), 1e-36);
}

float transfer_error(mat3 matrix, vec4 points, vec4 scale) {
    vec3 image = matrix * vec3(points.xy, 1);
    vec2 residual = (image.xy / image.z - points.zw) / scale.zw;
    return image.z > 0.0 ? dot(residual, residual) : 1e30;
}
