// describe_shortlist.glsl: the keypoints that get a shape and angles: all, or those of list_shortlist.comp.
#include "extract_keypoint.glsl"

#if SHORTLIST
layout(std430, binding = 7) readonly buffer Shortlist { uint shortlist[]; };

uint listed_count() { return state.shortlist_count; }
uint listed(uint place) { return shortlist[place]; }
#else
uint listed_count() { return stored_keypoints(); }
uint listed(uint place) { return place; }
#endif
