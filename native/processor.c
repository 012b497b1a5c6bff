/* Which instruction sets this processor and its operating system can run. */
#include "vectors.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

/* 0 for the baseline, 1 with AVX2 and FMA, and 2 with AVX-512 as well. */
EXPORT int instruction_level(void) {
#if defined(__x86_64__)
    unsigned a, b, c, d, saved;
    const unsigned basics = bit_FMA | bit_AVX | bit_OSXSAVE;
    const unsigned wide = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return 0;
    /* The registers that the operating system saves when it switches threads. */
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & 0x6) != 0x6 || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 0;
    return (saved & 0xe0) == 0xe0 && (b & wide) == wide ? 2 : 1;
#else
    return 0;
#endif
}
