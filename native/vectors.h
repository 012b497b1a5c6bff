/* Portable vectors. Each kernel is compiled once for every instruction set, under its suffix. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#elif defined(__AVX2__)
#define LANES 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#else /* SSE2, NEON, or whatever the compiler makes of them */
#define LANES 2
#define ZIP_LOW 0, 2
#define ZIP_HIGH 1, 3
#endif

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define JOINED(name, suffix) name##_##suffix
#define NAMED(name, suffix) JOINED(name, suffix)
#define KERNEL(name) EXPORT Status NAMED(name, VARIANT)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef int64_t Int;
typedef enum { OK, NO_MEMORY, BAD_INDEX } Status;
typedef double Vector __attribute__((vector_size(LANES * 8)));
typedef float Singles __attribute__((vector_size(LANES * 4)));
typedef int64_t Mask __attribute__((vector_size(LANES * 8)));
#define RUN 4 /* cells of a short vector, whatever the instruction set */
typedef double Run __attribute__((vector_size(RUN * 8), aligned(8), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, order) __builtin_shufflevector(a, b, order)
#else
#define SHUFFLE(a, b, order) __builtin_shuffle(a, b, (Mask){order})
#endif

INLINE Int least(Int a, Int b) { return a < b ? a : b; }

INLINE Int rounded_up(Int n, Int step) { return (n + step - 1) / step * step; }

INLINE Vector load(const void *from) {
    Vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(double *to, Vector v) { memcpy(to, &v, sizeof v); }

INLINE void store_first(double *to, Vector v, Int n) {
    if (n == LANES)
        store(to, v);
    else
        for (Int i = 0; i < n; i++) to[i] = v[i];
}

/* Subtracting +0 changes no value, so the compiler drops it; adding it would change -0. */
INLINE Vector splat(double x) { return x - (Vector){0}; }

INLINE Vector either(Mask first, Vector a, Vector b) {
    return (Vector)((first & (Mask)a) | (~first & (Mask)b));
}

/* Swaps rows and columns of a square of vectors. */
INLINE void transpose(Vector *v) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        Vector zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(v[i], v[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLE(v[i], v[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
}

/* Lane i of the result is the sum of the lanes of v[i]. It overwrites v. */
INLINE Vector totals(Vector *v) {
    UNROLLED for (int n = LANES / 2; n; n /= 2) {
        UNROLLED for (int i = 0; i < n; i++)
            v[i] = SHUFFLE(v[i], v[i + n], ZIP_LOW) + SHUFFLE(v[i], v[i + n], ZIP_HIGH);
    }
    return v[0];
}
