/* Products of a matrix in compressed rows, and the entries of splines. */
#include "vectors.h"

typedef struct {
    Int n_rows, n_columns, n_entries;
    const int32_t *starts, *columns;
    const double *values;
} Sparse;

/* The most entries in a row, or -1 if an index is out of bounds. */
static Int longest_row(const Sparse *x) {
    Int longest = 0;
    int sound = x->starts[0] == 0 && x->starts[x->n_rows] <= x->n_entries;
    for (Int r = 0; r < x->n_rows; r++) {
        Int n = (Int)x->starts[r + 1] - x->starts[r];
        sound &= n >= 0;
        longest = n > longest ? n : longest;
    }
    const uint32_t n_columns = (uint32_t)x->n_columns;
    const Int n_entries = sound ? x->starts[x->n_rows] : 0;
    for (Int e = 0; e < n_entries; e++) sound &= (uint32_t)x->columns[e] < n_columns;
    return sound ? longest : -1;
}

/* Neighbouring entries of a row, as a spline's are, with zeros after them. */
typedef struct {
    Int column, length;
    double values[RUN];
} Stretch;

INLINE void add_layers(double *restrict to, const double *restrict weights, double value, Int n) {
    Int l = 0;
    for (; l + LANES <= n; l += LANES) store(to + l, load(to + l) + value * load(weights + l));
    for (; l < n; l++) to[l] += value * weights[l];
}

/* Adds Xᵀ·diag(weights[:, l])·X to arrays whose last axis is the layer l.

   The `n_apart` columns from `first` on come in levels of `size`, and a row fills only one level.
   `own` gets each one's products within its level, and `cross`, unless it is NULL, those with the
   other columns. `half` gets a matrix over the others, with RUN cells to spare after it, that gives
   their products when it is added to its transpose. */
KERNEL(sparse_gram)(const Sparse *x, const double *weights, Int n_layers, Int first, Int n_apart,
                    Int size, double *half, double *cross, double *own) {
    const Int longest = longest_row(x), width = x->n_columns - n_apart;
    if (longest < 0) return BAD_INDEX;
    Stretch *stretches = malloc((size_t)(longest + 1) * (sizeof(Stretch) + sizeof(Int)));
    if (!stretches) return NO_MEMORY;
    Int *apart = (Int *)(stretches + longest + 1);
    const Int most = n_layers == 1 ? RUN : 1;
    for (Int r = 0; r < x->n_rows; r++, weights += n_layers) {
        Int n = 0, n_own = 0;
        for (Int e = x->starts[r]; e < x->starts[r + 1]; e++) {
            Int column = x->columns[e];
            if (column >= first && column < first + n_apart) {
                apart[n_own++] = e;
                continue;
            }
            column -= column >= first ? n_apart : 0;
            Stretch *last = stretches + n - (n > 0);
            if (!n || last->length == most || column != last->column + last->length)
                *(last = stretches + n++) = (Stretch){column, 0, {0}};
            last->values[last->length++] = x->values[e];
        }
        for (Int a = 0; a < n; a++) {
            const Stretch *left = stretches + a;
            for (Int i = 0; i < left->length; i++) {
                double *row = half + (left->column + i) * width * n_layers, value = left->values[i];
                if (n_layers == 1) {
                    value *= *weights;
                    *(Run *)(row + left->column) += value / 2 * *(const Run *)left->values;
                    for (const Stretch *right = left + 1; right < stretches + n; right++)
                        *(Run *)(row + right->column) += value * *(const Run *)right->values;
                    continue;
                }
                for (const Stretch *right = left; right < stretches + n; right++) {
                    double product = value * right->values[0] * (right == left ? 0.5 : 1);
                    add_layers(row + right->column * n_layers, weights, product, n_layers);
                }
            }
        }
        for (Int a = 0; a < n_own; a++) {
            Int column = x->columns[apart[a]] - first;
            double value = x->values[apart[a]];
            for (Int b = 0; b < n_own; b++) {
                Int place = column * size + (size > 1 ? (x->columns[apart[b]] - first) % size : 0);
                add_layers(own + place * n_layers, weights, value * x->values[apart[b]], n_layers);
            }
            for (const Stretch *right = stretches; cross && right < stretches + n; right++)
                for (Int j = 0; j < right->length; j++) {
                    double *to = cross + (column * width + right->column + j) * n_layers;
                    add_layers(to, weights, value * right->values[j], n_layers);
                }
        }
    }
    free(stretches);
    return OK;
}

/* With e = weights·(X·slopes + constant), adds Xᵀe to `out` and e's sum to out[n_columns].
   X is read from memory once for both products. NULL stands for weights of 1. */
KERNEL(sparse_normal_times)(const Sparse *x, const double *weights, const double *slopes,
                            double constant, double *out) {
    const uint32_t n_columns = (uint32_t)x->n_columns;
    double total = 0;
    for (Int r = 0; r < x->n_rows; r++) {
        const Int start = x->starts[r], stop = x->starts[r + 1];
        if (start < 0 || stop > x->n_entries) return BAD_INDEX;
        double sums[2] = {constant, 0};
        Int e = start;
        for (; e + 1 < stop; e += 2) {
            uint32_t a = (uint32_t)x->columns[e], b = (uint32_t)x->columns[e + 1];
            if (a >= n_columns || b >= n_columns) return BAD_INDEX;
            sums[0] += x->values[e] * slopes[a], sums[1] += x->values[e + 1] * slopes[b];
        }
        if (e < stop) {
            if ((uint32_t)x->columns[e] >= n_columns) return BAD_INDEX;
            sums[0] += x->values[e] * slopes[x->columns[e]];
        }
        const double value = (sums[0] + sums[1]) * (weights ? weights[r] : 1);
        for (e = start; e < stop; e++) out[x->columns[e]] += value * x->values[e];
        total += value;
    }
    out[x->n_columns] += total;
    return OK;
}

/* For each row x of X: xᵀ·matrix·x, where the matrix is symmetric. */
KERNEL(sparse_quadratic_forms)(const Sparse *x, const double *matrix, double *out) {
    if (longest_row(x) < 0) return BAD_INDEX;
    for (Int r = 0; r < x->n_rows; r++) {
        out[r] = 0;
        for (Int e = x->starts[r]; e < x->starts[r + 1]; e++) {
            const double *row = matrix + x->columns[e] * x->n_columns;
            double sum = row[x->columns[e]] * x->values[e] / 2;
            for (Int f = x->starts[r]; f < e; f++) sum += row[x->columns[f]] * x->values[f];
            out[r] += 2 * sum * x->values[e];
        }
    }
    return OK;
}

/* One entry of each row. Strides are in cells, and 0 where all the rows have the same. */
typedef struct {
    const Int *columns;
    const double *values;
    Int column_stride, value_stride;
} Slot;

/* Compressed rows of the slots' entries, without those that are 0 or whose column is negative. */
KERNEL(compress_rows)(const Slot *slots, Int n_slots, Int n_rows, int32_t *starts, int32_t *columns,
                      double *values) {
    int32_t n = starts[0] = 0;
    for (Int r = 0; r < n_rows; starts[++r] = n)
        for (const Slot *slot = slots; slot < slots + n_slots; slot++) {
            const Int column = slot->columns[r * slot->column_stride];
            const double value = slot->values[r * slot->value_stride];
            if (column >= 0 && value != 0) columns[n] = (int32_t)column, values[n++] = value;
        }
    return OK;
}

/* For each x: the first of the `order` splines that are not 0 there, and by spline their heights.
   `pieces` holds, by piece, power and spline, the coefficients in (x - the piece's knot) / range.
   Piece 0 lies left of the first knot and starts from it too. */
KERNEL(spline_entries)(const double *x, Int n_rows, const double *knots, Int n_knots,
                       const double *pieces, Int order, Int *firsts, double *heights) {
    const double scale = 1 / (knots[n_knots - 1] - knots[0]);
    for (Int r = 0; r < n_rows; r++) {
        /* How many knots lie at or below x, by a search without branches. */
        Int piece = 0;
        for (Int n = n_knots; n > 1; n -= n / 2) piece += (knots[piece + n / 2 - 1] <= x[r]) * (n / 2);
        piece += knots[piece] <= x[r];
        const Int before = piece - (piece > 0);
        const double t = (x[r] - knots[before]) * scale, *own = pieces + piece * order * RUN;
        Run height = *(const Run *)(own + (order - 1) * RUN);
        for (Int power = order - 2; power >= 0; power--)
            height = height * t + *(const Run *)(own + power * RUN);
        firsts[r] = least(before, n_knots - 2);
        for (Int j = 0; j < order; j++) heights[j * n_rows + r] = height[j];
    }
    return OK;
}
