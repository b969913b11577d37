// match_bundle.glsl: one dispatch serves several pairs, or patches of their matrices. Each is a layer
// of its groups, and has an entry in a table.

const uint BUNDLE = 64u;  // entries, at most
