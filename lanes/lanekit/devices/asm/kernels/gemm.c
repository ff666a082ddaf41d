/* matmul and dense: blocking and packing around the micro-kernel.
 *
 * A task owns a block of c, so threads share nothing and never wait for each other. It packs a
 * block of b into L2, and sweeps it with six rows of a at a time, which stay in L1. */
#include "blocking.h"
#include "kernels.h"

struct gemm {
    const char *a, *b;
    const float *bias;
    char *c;
    long m, k, n, task_rows, task_columns, depth;
    int bf16;
};

static void widen(float *restrict to, const void *restrict from, long n, int bf16) {
    if (!bf16) {
        memcpy(to, from, n * sizeof *to);
        return;
    }
    for (long i = 0; i < n; i++) {
        uint32_t bits = (uint32_t)((const uint16_t *)from)[i] << 16;
        memcpy(to + i, &bits, sizeof bits);
    }
}

static void narrow(uint16_t *restrict to, const float *restrict from, long n) {
    for (long i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, from + i, sizeof bits);
        to[i] = from[i] != from[i] ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}

void pack_panels(float *to, const void *b, long ldb, long k, long n, int bf16) {
    const long width = isa->lanes * isa->vectors, item = bf16 ? 2 : 4;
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

static void multiply_tile(long rows, long k, long columns, const float *a, long lda, const float *b,
                          long ldb, float *c, long ldc, int accumulate) {
    tile_fn *tile = isa->tile[rows - 1][CEIL_DIV(columns, isa->lanes) - 1];
    if (columns == whole(columns)) {
        tile(k, a, lda * 4, b, ldb * 4, c, ldc * 4, accumulate);
        return;
    }
    float edge[TILE_ROWS][MOST_COLUMNS];
    tile(k, a, lda * 4, b, ldb * 4, edge[0], sizeof edge[0], 0);
    for (long i = 0; i < rows; i++)
        for (long j = 0; j < columns; j++)
            c[i * ldc + j] = edge[i][j] + (accumulate ? c[i * ldc + j] : 0);
}

void multiply_strip(long rows, long k, long n, const float *a, long lda, const float *panels,
                    float *c, long ldc, int accumulate) {
    const long width = isa->lanes * isa->vectors;
    for (long at = 0; at < n; at += width)
        multiply_tile(rows, k, MIN(width, n - at), a, lda, panels + at * k, width, c + at, ldc,
                      accumulate);
}

static void gemm_task(const void *job, long index) {
    const struct gemm *g = job;
    const long across = CEIL_DIV(g->n, g->task_columns), item = g->bf16 ? 2 : 4;
    const long top = index / across * g->task_rows, left = index % across * g->task_columns;
    const long m = MIN(g->task_rows, g->m - top), n = MIN(g->task_columns, g->n - left);
    const long width = isa->lanes * isa->vectors, strip_stride = g->depth + 16;
    const int packed = g->bf16 || m > UNPACKED_ROWS || n != whole(n);
    /* Rows a multiple of 4 KB apart would all fall in one set of L1. */
    const int copied = g->bf16 || g->k % 1024 == 0;
    const long panel_floats = g->depth * ROUND_UP(n, width),
               strip_floats = TILE_ROWS * strip_stride;
    float *panels = scratch(panel_floats + strip_floats + (g->bf16 ? m * n : 0));
    float *strip = panels + panel_floats;
    float *sums = g->bf16 ? strip + strip_floats : (float *)g->c + top * g->n + left;
    const long ldc = g->bf16 ? n : g->n;

    for (long deep = 0; deep < g->k; deep += g->depth) {
        const long k = MIN(g->depth, g->k - deep);
        const char *b = g->b + (deep * g->n + left) * item;
        if (packed) pack_panels(panels, b, g->n, k, n, g->bf16);
        for (long i = 0; i < m; i += TILE_ROWS) {
            const long rows = MIN(TILE_ROWS, m - i);
            const char *from = g->a + ((top + i) * g->k + deep) * item;
            for (long r = 0; copied && r < rows; r++)
                widen(strip + r * strip_stride, from + r * g->k * item, k, g->bf16);
            const float *a = copied ? strip : (const float *)from;
            float *c = sums + i * ldc;
            for (long at = 0, fetched = 0; at < n; at += width) {
                /* Fetch the next rows of a a few at a time, behind the arithmetic. */
                for (; packed && fetched * n < TILE_ROWS * MIN(at + width, n); fetched++)
                    for (long byte = 0; byte < k * item; byte += 64)
                        __builtin_prefetch(from + (TILE_ROWS + fetched) * g->k * item + byte, 0, 2);
                multiply_tile(rows, k, MIN(width, n - at), a, copied ? strip_stride : g->k,
                              packed ? panels + at * k : (const float *)b + at,
                              packed ? width : g->n, c + at, ldc, deep > 0);
            }
            for (long r = 0; deep + k == g->k && r < rows; r++) {
                if (g->bias) row_tanh(0, c + r * ldc, c + r * ldc, g->bias + left, n);
                if (g->bf16) narrow((uint16_t *)g->c + (top + i + r) * g->n + left, c + r * ldc, n);
            }
        }
    }
}

static void gemm(const struct call *call, const float *bias, int bf16) {
    const long m = call->dim[0], k = call->dim[1], n = call->dim[2],
               width = isa->lanes * isa->vectors;
    const long depth = CEIL_DIV(k, CEIL_DIV(k, DEPTH));
    const long most_columns = MAX(width, l2_bytes / L2_SHARE / 4 / depth / width * width);
    const long wanted = MAX(1, (long)MIN((double)threads, 2.0 * m * n * k / FLOPS_A_THREAD));
    /* Splitting columns is free. Splitting rows packs b again, so it is for tall products. */
    long across = CEIL_DIV(n, most_columns);
    if (m < 4 * n) across = MIN(ROUND_UP(across, wanted), CEIL_DIV(n, width));
    const long columns = ROUND_UP(CEIL_DIV(n, across), width);
    across = CEIL_DIV(n, columns);
    long down = across % wanted ? wanted : 1;
    if (bf16 || wanted > 1) down *= CEIL_DIV(m, down * 2048); /* small tasks even out slow cores */
    const long rows = ROUND_UP(CEIL_DIV(m, down), TILE_ROWS);
    const struct gemm g = {call->in[0], call->in[1], bias,    call->out, m,   k,
                           n,           rows,        columns, depth,     bf16};
    run_tasks(gemm_task, &g, across * CEIL_DIV(m, rows));
}

EXPORT void versus_matmul_f32(const struct call *call) { gemm(call, NULL, 0); }
EXPORT void versus_matmul_bf16(const struct call *call) { gemm(call, NULL, 1); }
EXPORT void versus_dense_f32(const struct call *call) { gemm(call, call->in[2], 0); }
