/* Sums by level, row by row: a level's columns then share their cache lines. */
#include "tiles.h"

#define ROWS_AHEAD 24
#define MOST_LANES 8

INLINE int are_levels(const Int *codes, Int n_rows, Int n_levels) {
    int all = 1;
    for (Int r = 0; r < n_rows; r++) all &= (uint64_t)codes[r] < (uint64_t)n_levels;
    return all;
}

/* Fetches the cells of the level that a later row has, unless the row before it has that too. */
INLINE void expect(const double *by_level, Int size, const Int *codes, Int row, Int n_rows) {
    const Int later = row + ROWS_AHEAD;
    if (later >= n_rows || codes[later] == codes[later - 1]) return;
    const char *at = (const char *)(by_level + codes[later] * size);
    for (Int byte = 0; byte < size * 8 + LINE - 8; byte += LINE)
        __builtin_prefetch(at + least(byte, size * 8 - 8), 1, 2);
}

INLINE void add_scaled(double *restrict to, const double *restrict from, double factor, Int n) {
    Int j = 0;
    for (; j + LANES <= n; j += LANES) store(to + j, load(to + j) + factor * load(from + j));
    if (j + RUN <= n) *(Run *)(to + j) += factor * *(const Run *)(from + j), j += RUN;
    for (; j < n; j++) to[j] += factor * from[j];
}

/* Adds each row of X, times weights[l] unless that is NULL, to out[its level][l]. */
KERNEL(level_sums)(const Matrix *x, const Int *codes, Int n_levels, const double *weights, Int n_layers,
                   double *out) {
    Tile t;
    if (!are_levels(codes, x->n_rows, n_levels)) return BAD_INDEX;
    if (open_tile(&t, x, 0, 0)) return NO_MEMORY;
    const Int size = n_layers * t.width;
    while (next_tile(&t)) {
        shift_tile(&t, NULL);
        for (Int r = 0, row = t.start; r < t.n_rows; r++, row++) {
            double *to = out + codes[row] * size;
            expect(out, size, codes, row, x->n_rows);
            for (Int l = 0; l < n_layers; l++, to += t.n_columns) {
                const double weight = weights ? weights[l * x->n_rows + row] : 1;
                if (x->ones) *to++ += weight;
                add_scaled(to, t.cells + r * t.stride, weight, t.n_columns);
            }
        }
    }
    free(t.memory);
    return OK;
}

/* out[k][row] = the row of X, times column k of its level's matrix. Those have rows of `stride`
   cells, a multiple of LANES. */
KERNEL(level_times)(const Matrix *x, const Int *codes, Int n_levels, const double *matrices, Int stride,
                    double *out) {
    Tile t;
    if (!are_levels(codes, x->n_rows, n_levels) || stride % LANES) return BAD_INDEX;
    if (open_tile(&t, x, 0, 0)) return NO_MEMORY;
    while (next_tile(&t)) {
        shift_tile(&t, NULL);
        for (Int r = 0; r < t.n_rows; r += LANES) {
            const Int n = least(LANES, t.n_rows - r);
            for (Int k = 0; k < stride; k += LANES) {
                Vector sums[LANES] = {{0}};
                const double *own[LANES];
                UNROLLED for (int i = 0; i < LANES; i++)
                    own[i] = matrices + codes[t.start + r + least(i, n - 1)] * t.width * stride + k;
                for (Int j = 0; j < t.width; j++) {
                    const Int at = place(&t, j) * stride;
                    UNROLLED for (int i = 0; i < LANES; i++)
                        sums[i] += t.cells[(r + i) * t.stride + j] * load(own[i] + at);
                }
                transpose(sums);
                UNROLLED for (int i = 0; i < LANES; i++)
                    store_first(out + (k + i) * x->n_rows + t.start + r, sums[i], n);
            }
        }
    }
    free(t.memory);
    return OK;
}

/* out[row] = table[keys[row] - first], or -1 for a key that is not one of those whole numbers. */
KERNEL(look_up)(const double *keys, Int n_rows, double first, const Int *table, Int size, Int *out) {
    for (Int r = 0; r < n_rows; r++) {
        const double above = keys[r] - first;
        const Int at = above >= 0 && above < (double)size ? (Int)above : 0;
        out[r] = size && first + (double)at == keys[r] ? table[at] : -1;
    }
    return OK;
}

/* Adds factor·effects[each row's level] to `out`, whose strides are in cells. */
KERNEL(add_effects)(const double *effects, Int n_levels, Int width, const Int *codes, Int n_rows,
                    double factor, double *out, Int row_stride, Int column_stride) {
    if (!are_levels(codes, n_rows, n_levels)) return BAD_INDEX;
    for (Int row = 0; row < n_rows && width; row++) {
        const double *from = effects + codes[row] * width;
        expect(effects, width, codes, row, n_rows);
        for (Int j = 0; j < width; j++) out[row * row_stride + j * column_stride] += factor * from[j];
    }
    return OK;
}

/* For each level, with rows of the width `stride` that `padded_width` gives: the weighted products
   of the tile's columns, and then their lows and their highs before any shift. */
KERNEL(level_grams)(const Matrix *x, const Int *codes, Int n_levels, const double *weights, double *out) {
    Tile t;
    if (!are_levels(codes, x->n_rows, n_levels)) return BAD_INDEX;
    if (open_tile(&t, x, 1, 0)) return NO_MEMORY;
    const Int stride = t.stride, size = (t.width + 2) * stride;
    while (next_tile(&t)) {
        for (Int r = 0, row = t.start; r < t.n_rows; r++, row++) {
            double weight = weights ? weights[row] : 1, *to = out + codes[row] * size;
            double *lows = to + t.width * stride, *highs = lows + stride;
            expect(out, size, codes, row, x->n_rows);
            for (Int j = 0; j < stride; j += LANES) {
                Vector v = load(t.cells + r * stride + j), low = load(lows + j), high = load(highs + j);
                store(lows + j, either(v < low, v, low));
                store(highs + j, either(v > high, v, high));
                store(t.spare + j, v - load(t.shifts + j));
            }
            for (Int i = 0; i < t.width; i++)
                add_scaled(to + i * stride, t.spare, weight * t.spare[i], stride);
        }
    }
    free(t.memory);
    return OK;
}

/* The stride of a tile with so many columns. */
KERNEL(padded_width)(Int width, Int *out) {
    *out = rounded_up(width, LANES < 4 ? 4 : LANES);
    return OK;
}

INLINE Vector root_of(Vector v) {
    UNROLLED for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrt(v[i]);
    return v;
}

INLINE Int n_moments(Int width, Int n_outputs) {
    return rounded_up((3 + 2 * n_outputs) * (1 + width + n_outputs), MOST_LANES);
}

/* Adds the moments of LANES weighted rows of one level, with a row in each lane. */
static void add_moments(const Tile *t, const double *rows, const double *matrix, Int n_outputs,
                        double least_room, double *restrict out) {
    const Int width = t->width, n_inputs = width - n_outputs, n_features = 1 + width + n_outputs;
    Vector *restrict x = (Vector *)t->spare, *restrict z = x + t->stride, *restrict sums = z + 2 * width;
    for (Int j = 0; j < t->stride; j += LANES) {
        Vector v[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = load(rows + i * t->stride + j);
        transpose(v);
        UNROLLED for (int i = 0; i < LANES; i++) x[j + i] = v[i];
    }
    /* A last run that would pass the end overlaps the one before it. */
    for (Int next = 0; next < 2 * width; next += RUN) {
        const Int c = least(next, 2 * width - RUN);
        Vector run[RUN] = {{0}};
        for (Int j = 0; j < width; j++) {
            const double *cells = matrix + place(t, j) * 2 * width + c;
            UNROLLED for (int i = 0; i < RUN; i++) run[i] += x[j] * cells[i];
        }
        UNROLLED for (int i = 0; i < RUN; i++) z[c + i] = run[i];
    }
    Vector room = splat(1), *features = z + n_inputs - 1, *residuals = z + 2 * width - n_outputs;
    for (Int c = 0; c < n_inputs; c++) room -= z[c] * z[c];
    const Vector root_weights = x[t->x->ones ? t->n_columns : 0];
    const Mask counted = (room > least_room) & (root_weights > 0);
    features[0] = splat(1);
    for (Int k = 0; k < n_outputs; k++) {
        residuals[k - n_outputs] /= root_weights;
        residuals[k] = root_of(residuals[k] * residuals[k] / room);
    }
    Vector *firsts = sums, *seconds = sums + (1 + n_outputs) * n_features;
    for (Int c = 0; c < n_features; c++) {
        const Vector f = features[c] = either(counted, features[c], splat(0));
        firsts[c] = f, seconds[c] = f * f, seconds[(1 + n_outputs) * n_features + c] = f * f * (f * f);
    }
    for (Int k = 0; k < n_outputs; k++) {
        const Vector size = root_of(residuals[k]), square = residuals[k] * residuals[k];
        for (Int c = 0; c < n_features; c++) {
            firsts[(1 + k) * n_features + c] = firsts[c] * size;
            seconds[(1 + k) * n_features + c] = seconds[c] * square;
        }
    }
    for (Int c = 0; c < n_moments(width, n_outputs); c += LANES) {
        Vector v[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = sums[c + i];
        store(out + c, load(out + c) + totals(v));
    }
}

INLINE void fetch(const double *from, Int size) {
    for (Int cell = 0; cell < size; cell += LINE / 8) __builtin_prefetch(from + cell, 0, 2);
}

/* Adds to `out`, which has `n_moments` cells for each level, what `Panels.level_moments` describes.
   A level's rows wait until they fill the lanes, so that its matrix and its sums are fetched once
   for them all. */
KERNEL(level_moments)(const Matrix *x, const Int *codes, Int n_levels, const double *weights,
                      const double *matrices, Int n_outputs, double least_room, double *out) {
    Tile t;
    const Int width = n_columns_of(x) + x->ones, n_sums = n_moments(width, n_outputs);
    if (!are_levels(codes, x->n_rows, n_levels) || n_outputs < 1 || n_outputs >= width) return BAD_INDEX;
    if (open_tile(&t, x, LANES, (2 * width + n_sums) * LANES)) return NO_MEMORY;
    const Int stride = t.stride, size = LANES * stride, n_cells = 2 * width * width;
    char *memory = malloc((size_t)n_levels * (size * 8 + 1) + LINE);
    if (!memory) return free(t.memory), NO_MEMORY;
    double *waiting = (double *)(memory + (-(uintptr_t)memory & (LINE - 1)));
    unsigned char *counts = memset(waiting + n_levels * size, 0, (size_t)n_levels);
    while (next_tile(&t)) {
        for (Int r = 0, row = t.start; r < t.n_rows; r++, row++) {
            const Int level = codes[row], later = codes[least(row + ROWS_AHEAD, x->n_rows - 1)];
            fetch(waiting + later * size + counts[later] * stride, stride);
            if (counts[later] == LANES - 1 && later != level) {
                fetch(waiting + later * size, size);
                fetch(matrices + later * n_cells, n_cells);
                fetch(out + later * n_sums, n_sums);
            }
            const double root = weights ? __builtin_sqrt(weights[row]) : 1;
            double *own = waiting + level * size, *to = own + counts[level] * stride;
            for (Int j = 0; j < stride; j += LANES)
                store(to + j, root * (load(t.cells + r * stride + j) - load(t.shifts + j)));
            counts[level] = (counts[level] + 1) % LANES;
            if (!counts[level])
                add_moments(&t, own, matrices + level * n_cells, n_outputs, least_room, out + level * n_sums);
        }
    }
    for (Int level = 0; level < n_levels; level++) {
        if (!counts[level]) continue;
        double *own = waiting + level * size;
        memset(own + counts[level] * stride, 0, (size_t)(LANES - counts[level]) * stride * 8);
        add_moments(&t, own, matrices + level * n_cells, n_outputs, least_room, out + level * n_sums);
    }
    free(memory);
    free(t.memory);
    return OK;
}
