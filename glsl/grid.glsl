// grid.glsl: groups numbered along rows of GRID_WIDTH, since a grid's side may stop at 65,535.
// The last row is full, so a program must expect groups beyond the ones it needs.

uint group_index() {
    return gl_WorkGroupID.y * uint(GRID_WIDTH) + gl_WorkGroupID.x;
}
