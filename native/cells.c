/* Sums by the cells of a table that crosses several inputs. Only the cells that occur take room. */
#include "vectors.h"

#define RUN_ROWS 512

/* One side of a table. A row lies in the bin (position + shift) / width, and width is 2^k. */
typedef struct {
    Int axis, width, shift, bins;
} Cut;

/* The cells of some rows, with the first side varying fastest. False if one lies in no bin. */
INLINE int number_cells(const Int *positions, Int stride, Int n, const Cut *cuts, Int n_cuts,
                        uint32_t *restrict cells) {
    uint32_t size = 1;
    int sound = 1;
    memset(cells, 0, (size_t)n * sizeof *cells);
    for (const Cut *cut = cuts; cut < cuts + n_cuts; size *= (uint32_t)cut++->bins) {
        const Int *own = positions + cut->axis * stride;
        const uint64_t shift = (uint64_t)cut->shift, bins = (uint64_t)cut->bins;
        const int bits = __builtin_ctzll((uint64_t)cut->width);
        for (Int r = 0; r < n; r++) {
            uint64_t bin = ((uint64_t)own[r] + shift) >> bits;
            sound &= bin < bins;
            cells[r] += (uint32_t)bin * size;
        }
    }
    return sound;
}

/* `positions` is by axis and row, and `values` by row and column. For each cell with `least_rows`
   or more, in the order in which they first occur, `out` gets a row: its number, and its sums.
   `out` must have room for every cell that occurs. */
KERNEL(cell_sums)(const Int *positions, Int n_axes, Int n_rows, const Cut *cuts, Int n_cuts,
                  const double *values, Int width, Int least_rows, double *out, Int *n_found) {
    Int n_cells = 1, n_seen = 0;
    for (const Cut *cut = cuts; cut < cuts + n_cuts; cut++) {
        if (cut->axis < 0 || cut->axis >= n_axes) return BAD_INDEX;
        if (cut->width < 1 || cut->width & (cut->width - 1)) return BAD_INDEX;
        if (cut->bins < 1 || cut->bins > INT32_MAX / n_cells) return BAD_INDEX;
        n_cells *= cut->bins;
    }
    /* By cell: its row of `out`, from 1. After those, by row of `out`: how many rows it holds. */
    uint32_t *places = calloc((size_t)(n_cells + least(n_cells, n_rows)), sizeof *places);
    if (!places) return NO_MEMORY;
    uint32_t *counts = places + n_cells, cells[RUN_ROWS];
    for (Int start = 0; start < n_rows; start += RUN_ROWS) {
        const Int n = least(RUN_ROWS, n_rows - start);
        if (!number_cells(positions + start, n_rows, n, cuts, n_cuts, cells)) {
            free(places);
            return BAD_INDEX;
        }
        for (Int r = 0; r < n; r++, values += width) {
            if (!places[cells[r]]) {
                double *fresh = out + n_seen * (width + 1);
                fresh[0] = cells[r];
                for (Int j = 1; j <= width; j++) fresh[j] = 0;
                places[cells[r]] = (uint32_t)++n_seen;
            }
            const Int place = places[cells[r]] - 1;
            double *restrict to = out + place * (width + 1) + 1;
            counts[place]++;
            if (width == 2) to[0] += values[0], to[1] += values[1];
            else for (Int j = 0; j < width; j++) to[j] += values[j];
        }
    }
    Int n_kept = 0;
    for (Int place = 0; place < n_seen; place++) {
        for (Int j = 0; j <= width; j++) out[n_kept * (width + 1) + j] = out[place * (width + 1) + j];
        n_kept += counts[place] >= least_rows;
    }
    *n_found = n_kept;
    free(places);
    return OK;
}
