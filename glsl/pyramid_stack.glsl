// pyramid_stack.glsl: in a stack of frames, one dispatch builds a level of all their pyramids.
// Each frame has STACKED layers of the texture. That is 0 for a single image.

#if STACKED
#define FRAME gl_WorkGroupID.z
#define OWN_LAYER(layer) (layer + int(FRAME) * STACKED)
#else
#define FRAME 0u
#define OWN_LAYER(layer) layer
#endif
