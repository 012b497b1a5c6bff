/* A matrix of any layout is copied a few rows at a time into a tile, which stays in the cache.
   All arithmetic is done on tiles, so the layout changes no bit of a result. */
#pragma once

#include <math.h>

#include "vectors.h"

#define TILE_ROWS 64
#define LINE 64 /* bytes that the cache fetches at a time */

/* Some columns of float64 or float32. Strides are in bytes. */
typedef struct {
    const char *data;
    Int row_stride, column_stride, n_columns, item_size;
} Panel;

/* The matrix [panels side by side - shifts], and with `ones` a first column of ones. */
typedef struct {
    Int n_rows, n_panels, ones;
    const double *shifts; /* or NULL */
    Panel panels[];
} Matrix;

/* A row holds the panels' columns, then any ones, then zeros up to `stride`. */
typedef struct {
    const Matrix *x;
    Int n_columns, width, stride, start, n_rows;
    double *cells, *shifts, *spare;
    void *memory;
} Tile;

INLINE Int n_columns_of(const Matrix *x) {
    Int n = 0;
    for (Int k = 0; k < x->n_panels; k++) n += x->panels[k].n_columns;
    return n;
}

/* With room for `spare_rows` more rows of its stride, all 0, and `spare_cells` after them. */
static inline Status open_tile(Tile *t, const Matrix *x, Int spare_rows, Int spare_cells) {
    Int n_columns = n_columns_of(x), stride = rounded_up(n_columns + x->ones, LANES < 4 ? 4 : LANES);
    Int size = (TILE_ROWS + 1 + spare_rows) * stride + spare_cells;
    void *memory = calloc((size_t)size * 8 + LINE, 1);
    if (!memory) return NO_MEMORY;
    double *cells = (double *)((char *)memory + (-(uintptr_t)memory & (LINE - 1)));
    double *shifts = cells + TILE_ROWS * stride;
    *t = (Tile){x, n_columns, n_columns + x->ones, stride, 0, 0, cells, shifts, shifts + stride, memory};
    if (x->shifts) memcpy(shifts, x->shifts, (size_t)n_columns * 8);
    for (Int r = 0; r < TILE_ROWS && x->ones; r++) cells[r * stride + n_columns] = 1;
    return OK;
}

/* Where the tile's column j lies in the matrix. */
INLINE Int place(const Tile *t, Int j) { return j == t->n_columns ? 0 : j + t->x->ones; }

INLINE double cell(const char *from, Int item_size) {
    double wide;
    float narrow;
    if (item_size == 8) return memcpy(&wide, from, 8), wide;
    return memcpy(&narrow, from, 4), narrow;
}

INLINE Vector cells(const char *from, Int item_size) {
    Singles narrow;
    if (item_size == 8) return load(from);
    return memcpy(&narrow, from, sizeof narrow), __builtin_convertvector(narrow, Vector);
}

/* Copies LANES columns, each of which lies end to end, and says how many rows it has done. */
INLINE Int copy_columns(const char *const *columns, Int item_size, Int n_rows, double *to, Int stride) {
    Int r = 0;
    for (; r + LANES <= n_rows; r += LANES) {
        Vector v[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = cells(columns[i] + r * item_size, item_size);
        transpose(v);
        UNROLLED for (int i = 0; i < LANES; i++) store(to + (r + i) * stride, v[i]);
    }
    return r;
}

/* A last vector that would pass the end of a row overlaps the one before it instead.
   The rows before `done` are there already. */
INLINE void copy_panel(const Panel *p, Int item_size, Int start, Int done, Int n_rows, double *to,
                       Int stride) {
    const Int down = p->row_stride, across = p->column_stride, n = p->n_columns;
    const char *from = p->data + start * down;
    if (n >= LANES && across == item_size) {
        for (; done < n_rows; done++) {
            const char *row = from + done * down;
            for (Int byte = 0; byte < n * item_size; byte += LINE)
                __builtin_prefetch((const void *)((uintptr_t)row + TILE_ROWS * down + byte), 0, 2);
            for (Int j = 0; j < n - LANES; j += LANES)
                store(to + done * stride + j, cells(row + j * item_size, item_size));
            store(to + done * stride + n - LANES, cells(row + (n - LANES) * item_size, item_size));
        }
    } else if (n >= LANES && down == item_size) {
        for (Int next = 0; next < n; next += LANES) {
            const Int j = least(next, n - LANES);
            const char *columns[LANES];
            for (int i = 0; i < LANES; i++) columns[i] = from + (j + i) * across;
            done = copy_columns(columns, item_size, n_rows, to + j, stride);
        }
    }
    for (Int j = 0; j < n && done < n_rows; j++)
        for (Int r = done; r < n_rows; r++)
            to[r * stride + j] = cell(from + r * down + j * across, item_size);
}

/* Whether the panels are the columns of a frame: one each, of float64, and end to end. */
INLINE int are_columns(const Matrix *x) {
    int all = x->n_panels >= LANES;
    for (const Panel *p = x->panels; all && p < x->panels + x->n_panels; p++)
        all = p->n_columns == 1 && p->item_size == 8 && p->row_stride == 8;
    return all;
}

/* Takes the next rows, not yet shifted. It is 0 when none are left. */
static inline int next_tile(Tile *t) {
    const Matrix *x = t->x;
    t->start += t->n_rows;
    t->n_rows = least(TILE_ROWS, x->n_rows - t->start);
    Int done = 0;
    for (Int next = are_columns(x) ? 0 : x->n_panels; next < x->n_panels && t->n_rows; next += LANES) {
        const Int j = least(next, x->n_panels - LANES);
        const char *columns[LANES];
        for (int i = 0; i < LANES; i++) columns[i] = x->panels[j + i].data + t->start * 8;
        done = copy_columns(columns, 8, t->n_rows, t->cells + j, t->stride);
    }
    double *to = t->cells;
    for (const Panel *p = x->panels; p < x->panels + x->n_panels && done < t->n_rows; p++) {
        if (p->item_size == 8)
            copy_panel(p, 8, t->start, done, t->n_rows, to, t->stride);
        else
            copy_panel(p, 4, t->start, done, t->n_rows, to, t->stride);
        to += p->n_columns;
    }
    return t->n_rows > 0;
}

/* Subtracts the shifts. Unless `ranges` is NULL, it first widens three rows of the tile's stride:
   the lows, the highs, and marks of the columns that hold NaN. */
INLINE void shift_tile(Tile *t, double *ranges) {
    const Int stride = t->stride, n_rows = t->n_rows;
    for (Int j = 0; j < t->n_columns && (ranges || t->x->shifts); j += LANES) {
        Vector shift = load(t->shifts + j), low = splat(INFINITY), high = -low;
        Mask missing = {0};
        double *at = t->cells + j;
        for (Int r = 0; r < n_rows; r++, at += stride) {
            Vector v = load(at);
            if (ranges) {
                low = either(v < low, v, low), high = either(v > high, v, high);
                missing |= v != v;
            }
            store(at, v - shift);
        }
        if (!ranges) continue;
        Vector lows = load(ranges + j), highs = load(ranges + stride + j);
        store(ranges + j, either(low < lows, low, lows));
        store(ranges + stride + j, either(high > highs, high, highs));
        store(ranges + 2 * stride + j, (Vector)((Mask)load(ranges + 2 * stride + j) | missing));
    }
}

INLINE void open_ranges(double *ranges, Int stride) {
    for (Int j = 0; j < stride; j++) ranges[j] = INFINITY, ranges[stride + j] = -INFINITY;
}

/* Writes the lows and then the negated highs, with NaN for a column that holds one. */
INLINE void close_ranges(const Tile *t, const double *ranges, double *out) {
    for (Int j = 0; j < t->n_columns; j++) {
        int missing = isnan(ranges[2 * t->stride + j]);
        out[j] = missing ? NAN : ranges[j];
        out[t->n_columns + j] = missing ? NAN : -ranges[t->stride + j];
    }
}
