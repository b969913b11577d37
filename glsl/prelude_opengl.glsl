// prelude_opengl.glsl: begins every program on OpenGL. prelude_webgpu.glsl defines the same names.

#define COHERENT_GROUPS 1   // whether a group can see what others of its dispatch have written
#define COMBINED_SAMPLERS 1  // whether a texture has its own sampler, and may be sampled while it is written
#define MOST_THREADS 1024   // in a group

// Comparisons that are false for NaN.
#define is_less(a, b) ((a) < (b))
#define is_at_most(a, b) ((a) <= (b))

// A hot loop of up to 16 rounds, which must be unrolled. The statement has no comma outside parentheses.
#define FOR_FEW(i, count, statement) for (int i = 0; i < (count); ++i) statement
