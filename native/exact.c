/* Residuals and their products with X in double-double arithmetic, to about 28 digits. */
#include "vectors.h"

/* The unevaluated sum hi + lo. */
typedef struct {
    Vector hi, lo;
} Pair;

/* The first n cells, and then zeros. */
INLINE Vector load_first(const double *from, Int n) {
    if (n >= LANES) return load(from);
    Vector v = {0};
    for (Int i = 0; i < n; i++) v[i] = from[i];
    return v;
}

/* Knuth's sum: what rounding takes from hi goes to lo. */
INLINE Pair plus(Pair sum, Vector term) {
    const Vector hi = sum.hi + term, part = hi - sum.hi;
    return (Pair){hi, sum.lo + ((sum.hi - (hi - part)) + (term - part))};
}

INLINE Pair normalised(Pair sum) { return plus((Pair){sum.hi, {0}}, sum.lo); }

/* The leading 26 bits. The rest has at most 27. */
INLINE Vector top(Vector v) { return (Vector)((Mask)v & -((int64_t)1 << 27)); }

/* Only exact products go into `plus`, so it is the same if the compiler fuses them with a sum. */
INLINE Pair plus_product(Pair sum, Pair a, Pair b) {
    const Vector a1 = top(a.hi), a2 = a.hi - a1, b1 = top(b.hi), b2 = b.hi - b1;
    sum = plus(plus(plus(sum, a1 * b1), a1 * b2), a2 * b1);
    sum.lo += a2 * b2 + a.hi * b.lo + a.lo * b.hi;
    return sum;
}

INLINE Pair cells(const double *hi, const double *lo, Int n_rows, Int column, Int row) {
    const Int at = column * n_rows + row;
    return (Pair){load_first(hi + at, n_rows - row), load_first(lo + at, n_rows - row)};
}

/* [X | Y] is hi + lo, column after column, and Y is 0 if there are just X's p columns. With
   r = Y - X·coef, out[0] + out[1] holds XᵀWr and then rᵀWr. coef[0] + coef[1] is p by k. */
KERNEL(residual_products)(const double *hi, const double *lo, Int n_rows, Int width, const double *weights,
                          const double *coef, Int p, Int k, double *out) {
    const Int padded = rounded_up(n_rows, LANES);
    /* Two columns each for hi and lo: r, and Wr. */
    double *own_hi = malloc((size_t)padded * 4 * 8 + 8), *own_lo = own_hi + 2 * padded;
    if (!own_hi) return NO_MEMORY;
    for (Int output = 0; output < k; output++) {
        for (Int row = 0; row < n_rows; row += LANES) {
            const Pair y = width > p ? cells(hi, lo, n_rows, p + output, row) : (Pair){{0}, {0}};
            store(own_hi + row, y.hi), store(own_lo + row, y.lo);
        }
        for (Int j = 0; j < p; j++) {
            const Pair factor = {splat(-coef[j * k + output]), splat(-coef[(p + j) * k + output])};
            for (Int row = 0; row < n_rows; row += LANES) {
                Pair r = cells(own_hi, own_lo, padded, 0, row);
                r = normalised(plus_product(r, cells(hi, lo, n_rows, j, row), factor));
                store(own_hi + row, r.hi), store(own_lo + row, r.lo);
            }
        }
        for (Int row = 0; row < n_rows; row += LANES) {
            const Pair w = {weights ? load_first(weights + row, n_rows - row) : splat(1), {0}};
            const Pair wr = normalised(plus_product((Pair){{0}, {0}}, cells(own_hi, own_lo, padded, 0, row), w));
            store(own_hi + padded + row, wr.hi), store(own_lo + padded + row, wr.lo);
        }
        for (Int j = 0; j <= p; j++) {
            Pair lanes = {{0}, {0}}, sum = lanes;
            for (Int row = 0; row < n_rows; row += LANES) {
                const Pair x = j < p ? cells(hi, lo, n_rows, j, row) : cells(own_hi, own_lo, padded, 0, row);
                lanes = plus_product(lanes, x, cells(own_hi, own_lo, padded, 1, row));
            }
            for (int i = 0; i < LANES; i++) sum = plus(plus(sum, splat(lanes.hi[i])), splat(lanes.lo[i]));
            sum = normalised(sum);
            out[j * k + output] = sum.hi[0], out[(p + 1 + j) * k + output] = sum.lo[0];
        }
    }
    free(own_hi);
    return OK;
}
