/* A model of a tensor core's sum. A step aligns its products and the running total to the largest
 * exponent among them, cuts each off a few bits below float32's last place, adds them exactly,
 * and cuts the sum to float32. Nothing is ever rounded to nearest. For fp8, both cuts come higher. */
#include <stdint.h>
#include <string.h>

enum { COLUMNS = 256 };

static inline double masked(double x, uint64_t mask) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= mask;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline double binade(double x) { return masked(x, 0x7FFull << 52); }

static void step(double *total, const float *a, const float *b, long terms, long count, long n,
                 long bits) {
    double unit[COLUMNS], per_unit[COLUMNS], units[COLUMNS];
    for (long j = 0; j < count; j++) unit[j] = binade(total[j]) + 0x1p-300;
    for (long t = 0; t < terms; t++)
        for (long j = 0; j < count; j++) {
            double size = binade(a[t]) * binade(b[t * n + j]); /* products are not normalised */
            unit[j] = size > unit[j] ? size : unit[j];
        }
    for (long j = 0; j < count; j++) {
        unit[j] = binade(unit[j]) / (1 << bits);
        per_unit[j] = 1 / unit[j];
        units[j] = (int32_t)(total[j] * per_unit[j]);
    }
    for (long t = 0; t < terms; t++)
        for (long j = 0; j < count; j++)
            units[j] += (int32_t)((double)a[t] * b[t * n + j] * per_unit[j]);
    uint64_t kept = ~0ull << (52 - (bits < 23 ? bits : 23));
    for (long j = 0; j < count; j++) total[j] = masked(units[j] * unit[j], kept);
}

/* c += the sum of a[p] @ b[p] over the `passes`, which take turns every 8 terms or every step. */
void accumulate(float *c, const float *a, const float *b, long passes, long m, long k, long n,
                long width, long extra_bits) {
    long turn = width < 8 ? 8 : width;
    for (long i = 0; i < m; i++)
        for (long left = 0; left < n; left += COLUMNS) {
            long count = n - left < COLUMNS ? n - left : COLUMNS;
            double total[COLUMNS];
            for (long j = 0; j < count; j++) total[j] = c[i * n + left + j];
            for (long tile = 0; tile < k; tile += turn)
                for (long p = 0; p < passes; p++)
                    for (long t = tile; t < tile + turn && t < k; t += width)
                        step(total, a + (p * m + i) * k + t, b + (p * k + t) * n + left,
                             k - t < width ? k - t : width, count, n, 23 + extra_bits);
            for (long j = 0; j < count; j++) c[i * n + left + j] = total[j];
        }
}
