// match_distances.wgsl: match_distances.comp without BY_TILE, by products of packed bytes, which naga
// takes only in WGSL. The dispatch, the blocks and the results are the same.
// Each thread holds 8x8 dot products of bytes less 128. One instruction adds four terms to one.
// Loops are unrolled in the text, since naga keeps the driver from doing so. That saves 40 % of the time.

const BUNDLE = 64;  // as in match_bundle.glsl

struct Patch {
    first_vector: u32, second_vector: u32,
    top: u32, left: u32,
    row_count: u32, column_count: u32,
    first_column: u32, unused: u32,
}

// These two and merge_row() and merge_column() are those of match_keys.glsl.
struct RowKeys { low: atomic<u32>, middle: atomic<u32>, high: atomic<u32>, second: atomic<u32> }
struct ColumnKeys { nearest: atomic<u32>, second: atomic<u32> }

@group(0) @binding(0) var<storage, read> first: array<vec4u>;
@group(0) @binding(1) var<storage, read> second: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> rows: array<RowKeys>;
@group(0) @binding(3) var<storage, read_write> columns: array<ColumnKeys>;
@group(0) @binding(4) var<uniform> patches: array<Patch, BUNDLE>;

const NONE = 0x7FFFFFi;  // the distance to padding

// A vector holds one word of four descriptors. Each of 32 lines has 32 vectors of rows, then 32 of
// columns. Afterwards it holds each thread's best keys.
var<workgroup> tile: array<vec4u, 2048>;

fn merge_row(row: u32, column: u32, distance: u32, runner_up: u32) {
    let key = distance | (column & 511u);
    let before = atomicMin(&rows[row].low, key);
    atomicMin(&rows[row].second, min(max(before, key), runner_up));
    if key < before {
        atomicMin(&rows[row].middle, distance | ((column >> 9u) & 511u));
        atomicMin(&rows[row].high, distance | (column >> 18u));
    }
}

fn merge_column(column: u32, best: vec2u) {
    let before = atomicMin(&columns[column].nearest, best.x);
    atomicMin(&columns[column].second, min(max(before, best.x), best.y));
}

// Line 0..31 holds that word of four descriptors, and line 32 their norms.
fn read_line(starts: vec2u, line: u32, vector: u32) -> vec4u {
    let at = starts + 32u * line + vector % 32u;
    if vector < 32u { return first[at.x]; }
    return second[at.y];
}

fn load(starts: vec2u, at: u32) {
    tile[at] = read_line(starts, at / 64u, at % 64u) ^ vec4u(0x80808080u);
}

fn load_lines(starts: vec2u, at: u32) {
    load(starts, at);
    load(starts, at + 256u);
    load(starts, at + 512u);
    load(starts, at + 768u);
}

fn norms(starts: vec2u, vector: u32) -> vec4i {
    return vec4i(bitcast<vec4f>(read_line(starts, 32u, vector)));
}

// Both hold four rows for each of four columns.
struct Sums { a: vec4i, b: vec4i, c: vec4i, d: vec4i }
struct Keys { a: vec4u, b: vec4u, c: vec4u, d: vec4u }

fn products(four: vec4u, one: u32) -> vec4i {
    return vec4i(
        dot4I8Packed(four.x, one), dot4I8Packed(four.y, one), dot4I8Packed(four.z, one), dot4I8Packed(four.w, one));
}

fn added(sums: Sums, down: vec4u, across: vec4u) -> Sums {
    return Sums(
        sums.a + products(down, across.x), sums.b + products(down, across.y),
        sums.c + products(down, across.z), sums.d + products(down, across.w));
}

struct Quarters { nw: Sums, ne: Sums, sw: Sums, se: Sums }

fn with_line(sums: Quarters, row: u32, column: u32) -> Quarters {
    let north = tile[row];
    let south = tile[row + 16u];
    let west = tile[column + 32u];
    let east = tile[column + 48u];
    return Quarters(
        added(sums.nw, north, west), added(sums.ne, north, east),
        added(sums.sw, south, west), added(sums.se, south, east));
}

fn key(sums: vec4i, norms: vec4i, column: u32) -> vec4u {
    return vec4u(min(norms - 2 * sums, vec4i(NONE))) * 512u + column;
}

fn keys(sums: Sums, down: vec4i, across: vec4i, vector: u32) -> Keys {
    return Keys(
        key(sums.a, down + across.x, 4u * vector), key(sums.b, down + across.y, 4u * vector + 1u),
        key(sums.c, down + across.z, 4u * vector + 2u), key(sums.d, down + across.w, 4u * vector + 3u));
}

// The two least keys, for each of four rows or four columns.
struct Best { first: vec4u, second: vec4u }

fn merged(a: Best, b: Best) -> Best {
    return Best(min(a.first, b.first), min(max(a.first, b.first), min(a.second, b.second)));
}

fn best_in_rows(k: Keys) -> Best {
    return merged(Best(min(k.a, k.b), max(k.a, k.b)), Best(min(k.c, k.d), max(k.c, k.d)));
}

fn best_in_columns(k: Keys) -> Best {
    return best_in_rows(Keys(
        vec4u(k.a.x, k.b.x, k.c.x, k.d.x), vec4u(k.a.y, k.b.y, k.c.y, k.d.y),
        vec4u(k.a.z, k.b.z, k.c.z, k.d.z), vec4u(k.a.w, k.b.w, k.c.w, k.d.w)));
}

fn store_best(best: Best, to: u32) {
    tile[to] = best.first;
    tile[to + 64u] = best.second;
}

fn load_best(at: u32) -> Best {
    return Best(tile[at], tile[at + 64u]);
}

fn best_of_four(at: u32, step: u32) -> Best {
    return merged(merged(load_best(at), load_best(at + step)), merged(load_best(at + 2u * step), load_best(at + 3u * step)));
}

fn component(four: vec4u, index: u32) -> u32 {
    let two = select(four.zw, four.xy, index < 2u);
    return select(two.y, two.x, index % 2u == 0u);
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = patches[place.z];
    let corner = 128u * place.yx;
    if corner.x >= own.row_count || corner.y >= own.column_count { return; }
    let starts = vec2u(own.first_vector, own.second_vector) + place.yx * (33u * 32u);
    load_lines(starts, thread);
    load_lines(starts, thread + 1024u);
    workgroupBarrier();

    // This thread multiplies vectors `row` and `row` + 16 by `column` and `column` + 16.
    let row = (thread & 1u) | ((thread >> 3u) & 2u) | ((thread >> 4u) & 12u);
    let column = ((thread >> 1u) & 7u) | ((thread >> 2u) & 8u);
    var sums: Quarters;
    for (var line = 0u; line < 2048u; line += 256u) {
        sums = with_line(sums, line + row, line + column);
        sums = with_line(sums, line + row + 64u, line + column + 64u);
        sums = with_line(sums, line + row + 128u, line + column + 128u);
        sums = with_line(sums, line + row + 192u, line + column + 192u);
    }
    let north = norms(starts, row);
    let south = norms(starts, row + 16u);
    let west = norms(starts, column + 32u);
    let east = norms(starts, column + 48u);
    workgroupBarrier();

    // Sixteen threads hold parts of each row and each column. Reduce their best keys to four, then to one.
    let a = keys(sums.nw, north, west, column);
    let b = keys(sums.ne, north, east, column + 16u);
    let c = keys(sums.sw, south, west, column);
    let d = keys(sums.se, south, east, column + 16u);
    store_best(merged(best_in_rows(a), best_in_rows(b)), 128u * column + row);
    store_best(merged(best_in_rows(c), best_in_rows(d)), 128u * column + row + 16u);
    store_best(merged(best_in_columns(a), best_in_columns(c)), 128u * row + 32u + column);
    store_best(merged(best_in_columns(b), best_in_columns(d)), 128u * row + 48u + column);
    workgroupBarrier();
    let mine = thread / 64u * 512u + thread % 64u;
    store_best(best_of_four(mine, 128u), mine);
    workgroupBarrier();
    let four = best_of_four(thread / 4u, 512u);
    let best = vec2u(component(four.first, thread % 4u), component(four.second, thread % 4u));

    if thread < 128u {
        let nearest = own.first_column + corner.y + (best.x & 127u);
        merge_row(own.top + corner.x + thread, nearest, best.x & ~511u, best.y);
    } else {
        merge_column(own.left + corner.y + thread - 128u, best);
    }
}
