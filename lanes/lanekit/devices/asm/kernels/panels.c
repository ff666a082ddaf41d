/* Packing b into panels one tile wide, and multiplying a strip of a by them. */
#include "kernels.h"

void widen(float *restrict to, const void *restrict from, long n, int bf16) {
    if (!bf16) { /* a call of memcpy would cost more than a short row does */
        long i = 0;
        for (; i + 16 <= n; i += 16) memcpy(to + i, (const float *)from + i, 64);
        for (; i < n; i++) to[i] = ((const float *)from)[i];
        return;
    }
    for (long i = 0; i < n; i++) {
        uint32_t bits = (uint32_t)((const uint16_t *)from)[i] << 16;
        memcpy(to + i, &bits, sizeof bits);
    }
}

void pack_panels(float *to, const void *b, long ldb, long k, long n, int bf16) {
    const long width = tile_width(), item = bf16 ? 2 : 4;
    for (long row = 0; row < k; row++) {
        const char *from = (const char *)b + row * ldb * item;
        for (long ahead = 0; ahead < n * item; ahead += 64)
            __builtin_prefetch(from + 4 * ldb * item + ahead);
        for (long at = 0; at < n; at += width) {
            float *panel_row = to + at * k + row * width;
            if (n - at < width) memset(panel_row, 0, width * sizeof *to);
            widen(panel_row, from + at * item, MIN(width, n - at), bf16);
        }
    }
}

void multiply_tiles(struct strip *strip, long rows, long n) {
    const long width = tile_width(), rest = n & (width - 1);
    strip->tiles = n >> __builtin_ctzl(width);
    if (strip->tiles) isa->tile[rows - 1][isa->vectors - 1](strip);
    if (!rest) return;
    tile_fn *multiply = isa->tile[rows - 1][(rest - 1) >> __builtin_ctzl(isa->lanes)];
    strip->tiles = 1;
    if (rest == whole(rest)) {
        multiply(strip);
        return;
    }
    float edge[TILE_ROWS][MOST_COLUMNS]; /* the kernel writes only whole vectors */
    struct strip padded = *strip;
    padded.c = edge[0], padded.ldc = sizeof edge[0], padded.accumulate = 0;
    multiply(&padded);
    for (long i = 0; i < rows; i++) {
        float *c = strip->c + i * strip->ldc / 4;
        for (long j = 0; j < rest; j++) c[j] = edge[i][j] + (strip->accumulate ? c[j] : 0);
    }
}

void multiply_strip(long rows, long k, long n, const float *a, long lda, const float *panels,
                    float *c, long ldc, int accumulate) {
    struct strip strip = {
        .k = k,
        .a = a,
        .lda = 4 * lda,
        .next_a = a,
        .b = panels,
        .ldb = 4 * tile_width(),
        .panel = 4 * tile_width() * k,
        .c = c,
        .ldc = 4 * ldc,
        .accumulate = accumulate,
    };
    multiply_tiles(&strip, rows, n);
}
