// correspondence.glsl: what matching hands to geometry. All pairs of a batch share one list.

struct Correspondence {
    vec4 points;     // x and y in the first image, then in the second
    vec2 scales;     // the two keypoints' sigmas; zero if they are not known
    float distance;  // between the descriptors, or its square: only the order counts
};

// One pair's part of the list.
struct Span {
    uint first;
    uint count;
};
