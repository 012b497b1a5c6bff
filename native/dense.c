/* Products of a dense matrix: with itself, with coefficients, and with residuals. */
#include "tiles.h"

#define BLOCK_ROWS (LANES < 4 ? 4 : LANES)
#define BLOCK_VECTORS 3

/* The cache lines of the next tile, which are fetched while this one is multiplied. */
typedef struct {
    const char **lines;
    Int next, n;
} Ahead;

static void look_ahead(const Tile *t, Ahead *ahead, Int most) {
    Int start = t->start + t->n_rows, n_rows = least(TILE_ROWS, t->x->n_rows - start), n = 0;
    for (Int k = 0; k < t->x->n_panels && n_rows; k++) {
        const Panel *p = &t->x->panels[k];
        const char *from = p->data + start * p->row_stride;
        int by_columns = p->row_stride == p->item_size;
        if (!by_columns && p->row_stride != p->n_columns * p->item_size) continue;
        Int bytes = n_rows * p->row_stride;
        for (Int j = 0; j < (by_columns ? p->n_columns : 1); j++)
            for (Int at = 0; at < bytes && n < most; at += LINE)
                ahead->lines[n++] = from + j * p->column_stride + at;
    }
    ahead->next = 0, ahead->n = n;
}

/* Adds leftᵀ·right to a block of BLOCK_ROWS rows and `n_vectors` vectors, held in registers. */
INLINE void multiply_block(const double *left, const double *right, Int n_rows, Int stride,
                           const int n_vectors, double *out, Ahead *ahead) {
    Vector sums[BLOCK_ROWS][BLOCK_VECTORS] = {{{0}}};
    const char **lines = ahead->lines + ahead->next;
    Int n_lines = least(n_rows, ahead->n - ahead->next);
    ahead->next += n_lines;
    for (Int r = 0; r < n_rows; r++, left += stride, right += stride) {
        Vector row[BLOCK_VECTORS];
        if (r < n_lines) __builtin_prefetch(lines[r], 0, 2);
        UNROLLED for (int v = 0; v < n_vectors; v++) row[v] = load(right + v * LANES);
        UNROLLED for (int i = 0; i < BLOCK_ROWS; i++) {
            Vector factor = splat(left[i]);
            UNROLLED for (int v = 0; v < n_vectors; v++) sums[i][v] += factor * row[v];
        }
    }
    UNROLLED for (int i = 0; i < BLOCK_ROWS; i++) {
        UNROLLED for (int v = 0; v < n_vectors; v++) {
            double *to = out + i * stride + v * LANES;
            store(to, load(to) + sums[i][v]);
        }
    }
}

/* Adds the upper triangle of leftᵀ·right, and some of the lower. */
static void multiply_tiles(const double *left, const double *right, Int n_rows, Int stride,
                           double *out, Ahead *ahead) {
    for (Int i = 0; i < stride; i += BLOCK_ROWS) {
        for (Int j = i; j < stride;) {
            Int left_over = (stride - j) / LANES, n = left_over == 4 ? 2 : least(left_over, 3);
            double *to = out + i * stride + j;
            if (n == 3)
                multiply_block(left + i, right + j, n_rows, stride, 3, to, ahead);
            else if (n == 2)
                multiply_block(left + i, right + j, n_rows, stride, 2, to, ahead);
            else
                multiply_block(left + i, right + j, n_rows, stride, 1, to, ahead);
            j += n * LANES;
        }
    }
}

/* out[l] = Xᵀ·diag(weights[l])·X, for `n_layers` rows of weights, or for NULL without any.
   Unless `extremes` is NULL, it gets what the kernel of that name gives. */
KERNEL(gram)(const Matrix *x, const double *weights, Int n_layers, double *out, double *extremes) {
    Tile t;
    Int most = rounded_up(n_columns_of(x) + 1, 8), most_lines = TILE_ROWS * most / 8 + most;
    if (open_tile(&t, x, TILE_ROWS + 3 + n_layers * most, most_lines)) return NO_MEMORY;
    const Int stride = t.stride, width = t.width;
    double *weighted = t.spare, *ranges = weighted + TILE_ROWS * stride, *sums = ranges + 3 * stride;
    Ahead ahead = {(const char **)(sums + n_layers * most * stride), 0, 0};
    open_ranges(ranges, stride);
    while (next_tile(&t)) {
        look_ahead(&t, &ahead, most_lines);
        if (extremes)
            shift_tile(&t, ranges);
        else
            shift_tile(&t, NULL);
        for (Int l = 0; l < n_layers; l++) {
            for (Int r = 0; r < t.n_rows && weights; r++) {
                Vector weight = splat(weights[l * x->n_rows + t.start + r]);
                for (Int j = r * stride; j < (r + 1) * stride; j += LANES)
                    store(weighted + j, weight * load(t.cells + j));
            }
            const double *right = weights ? weighted : t.cells;
            multiply_tiles(t.cells, right, t.n_rows, stride, sums + l * stride * stride, &ahead);
        }
    }
    for (Int l = 0; l < n_layers; l++, sums += stride * stride, out += width * width)
        for (Int i = 0; i < width; i++)
            for (Int j = i; j < width; j++) {
                Int a = place(&t, i), b = place(&t, j);
                out[a * width + b] = out[b * width + a] = sums[i * stride + j];
            }
    if (extremes) close_ranges(&t, ranges, extremes);
    free(t.memory);
    return OK;
}

/* Each column's low, and then each one's negated high; NaN for a column that holds one. */
KERNEL(extremes)(const Matrix *x, double *out) {
    Tile t;
    if (open_tile(&t, x, 3, 0)) return NO_MEMORY;
    open_ranges(t.spare, t.stride);
    while (next_tile(&t)) shift_tile(&t, t.spare);
    close_ranges(&t, t.spare, out);
    free(t.memory);
    return OK;
}

/* out[k] = X·coef[:, k]. Unless `bounds` is NULL, it holds each panel column's low and then its
   high, and `outside` gets 1 for a row with a value that is not between them, and else 0. */
KERNEL(times)(const Matrix *x, const double *coef, Int n_outputs, double *out, const double *bounds,
              uint8_t *outside) {
    Tile t;
    if (open_tile(&t, x, n_outputs + 2, 0)) return NO_MEMORY;
    const Int stride = t.stride;
    double *lows = t.spare, *highs = lows + stride, *slopes = highs + stride;
    for (Int j = 0; j < stride; j++) {
        int is_bounded = bounds && j < t.n_columns;
        lows[j] = is_bounded ? bounds[j] : -INFINITY;
        highs[j] = is_bounded ? bounds[t.n_columns + j] : INFINITY;
        for (Int k = 0; k < n_outputs && j < t.width; k++)
            slopes[k * stride + j] = coef[place(&t, j) * n_outputs + k];
    }
    while (next_tile(&t)) {
        for (Int r = 0; r < t.n_rows; r += LANES) {
            const double *rows = t.cells + r * stride;
            Int n = least(LANES, t.n_rows - r);
            for (Int k = 0; k < n_outputs; k++) {
                Vector sums[LANES] = {{0}};
                for (Int j = 0; j < stride; j += LANES) {
                    Vector shift = load(t.shifts + j), slope = load(slopes + k * stride + j);
                    UNROLLED for (int i = 0; i < LANES; i++)
                        sums[i] += (load(rows + i * stride + j) - shift) * slope;
                }
                store_first(out + k * x->n_rows + t.start + r, totals(sums), n);
            }
            if (!bounds) continue;
            Vector strays[LANES] = {{0}};
            for (Int j = 0; j < stride; j += LANES) {
                Vector low = load(lows + j), high = load(highs + j);
                UNROLLED for (int i = 0; i < LANES; i++) {
                    Vector v = load(rows + i * stride + j);
                    strays[i] = either(v >= low, either(v <= high, strays[i], splat(1)), splat(1));
                }
            }
            Vector found = totals(strays);
            for (Int i = 0; i < n; i++) outside[t.start + r + i] = found[i] > 0;
        }
    }
    free(t.memory);
    return OK;
}

/* out[:, k] = Xᵀ·values[k]. */
KERNEL(transposed_times)(const Matrix *x, const double *values, Int n_outputs, double *out) {
    Tile t;
    if (open_tile(&t, x, n_outputs, 0)) return NO_MEMORY;
    const Int stride = t.stride;
    while (next_tile(&t)) {
        for (Int k = 0; k < n_outputs; k++) {
            const double *own = values + k * x->n_rows + t.start;
            for (Int j = 0; j < stride; j += LANES) {
                Vector shift = load(t.shifts + j), sums[4] = {{0}};
                const double *at = t.cells + j;
                Int r = 0;
                for (; r + 4 <= t.n_rows; r += 4) {
                    UNROLLED for (int i = 0; i < 4; i++)
                        sums[i] += (load(at + (r + i) * stride) - shift) * own[r + i];
                }
                for (; r < t.n_rows; r++) sums[0] += (load(at + r * stride) - shift) * own[r];
                double *to = t.spare + k * stride + j;
                store(to, load(to) + ((sums[0] + sums[1]) + (sums[2] + sums[3])));
            }
        }
    }
    for (Int j = 0; j < t.width; j++)
        for (Int k = 0; k < n_outputs; k++) out[place(&t, j) * n_outputs + k] = t.spare[k * stride + j];
    free(t.memory);
    return OK;
}

/* With e = weights·(X·slopes + constant), adds Xᵀe to `out` and e's sum to out[width], for long
   rows of float64. They are read from memory once for both products. NULL stands for weights of 1. */
KERNEL(normal_times)(const double *x, Int n_rows, Int width, Int stride, const double *weights,
                     const double *slopes, double constant, double *out) {
    const Int whole = width / LANES * LANES;
    const double *rows[2] = {x, x};
    double values[2] = {0, 0};
    /* Two rows are fetched while the two before them are added. */
    for (Int r = 0; n_rows && r < n_rows + 2; r += 2) {
        const double *next[2] = {x + least(r, n_rows - 1) * stride, x + least(r + 1, n_rows - 1) * stride};
        Vector sums[2] = {{0}};
        double rest[2] = {constant, constant};
        for (Int j = 0; j < whole; j += LANES) {
            Vector slope = load(slopes + j);
            sums[0] += load(next[0] + j) * slope, sums[1] += load(next[1] + j) * slope;
            store(out + j, load(out + j) + (values[0] * load(rows[0] + j) + values[1] * load(rows[1] + j)));
        }
        for (Int j = whole; j < width; j++) {
            rest[0] += next[0][j] * slopes[j], rest[1] += next[1][j] * slopes[j];
            out[j] += values[0] * rows[0][j] + values[1] * rows[1][j];
        }
        for (int i = 0; i < 2; i++) {
            for (int lane = 0; lane < LANES; lane++) rest[i] += sums[i][lane];
            values[i] = r + i >= n_rows ? 0 : rest[i] * (weights ? weights[r + i] : 1);
            rows[i] = next[i], out[width] += values[i];
        }
    }
    return OK;
}
