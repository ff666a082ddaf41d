/* Block sizes from the caches, and the division of a matmul among threads. */
#include "blocking.h"
#include "gemm.h"

/* The size of the fewest equal parts of n that are about `most` or less. */
static long even_part(long n, long most, long multiple) {
    return MIN(n, ROUND_UP(CEIL_DIV(n, CEIL_DIV(n, MAX(most, 1))), multiple));
}

/* Return how many panels of a band one worker has. Threads split the columns where they can, for
 * each band packs b anew. */
static long divide(struct gemm *g) {
    g->panels = CEIL_DIV(g->n, tile_width());
    g->workers = MAX(1, (long)MIN((double)threads, 2.0 * g->m * g->n * g->k / FLOPS_A_THREAD));
    const long bands = g->workers == 1 ? 1 : CEIL_DIV(LEAST_PANELS * g->workers, g->panels);
    g->band_rows = even_part(g->m, MIN(BAND_ROWS, MAX(g->m / bands, UNPACKED_ROWS)), TILE_ROWS);
    const long units = CEIL_DIV(g->m, g->band_rows) * g->panels;
    g->workers = MIN(g->workers, units);
    for (long w = 0; w < g->workers; w++) {
        atomic_init(&g->shares[w].next, units * w / g->workers);
        g->shares[w].end = units * (w + 1) / g->workers;
    }
    return MIN(g->panels, CEIL_DIV(units, g->workers));
}

void plan(struct gemm *g) {
    const long own_panels = divide(g);
    const long panel_rows = l2_bytes / L2_SHARE / (4 * tile_width()); /* that a block may hold */
    g->packs_b = g->item == 2 || g->m > UNPACKED_ROWS;
    if (g->packs_b) {
        const long deepest = MIN(l1_bytes / L1_BYTES_A_STEP, panel_rows / LEAST_PANELS);
        const long strips = CEIL_DIV(g->band_rows, TILE_ROWS);
        g->depth = even_part(g->k, MIN(deepest, DEPTH_A_STRIP * strips), 8);
        g->most_panels = MIN(MOST_PANELS, panel_rows / g->depth);
    } else { /* it is c that stays in L2 */
        const long in_l1 = MIN(l1_bytes / 2 / (4 * g->n), l1_bytes / L1_BYTES_A_STEP);
        g->depth = MIN(g->k, g->n <= NARROW ? MAX(in_l1, UNPACKED_DEPTH) : UNPACKED_DEPTH);
        g->most_panels = panel_rows / g->m;
    }
    g->most_panels = MAX(1, MIN(g->most_panels, own_panels));
    /* In place, rows that lie a multiple of 4 KiB apart all fall on the same sets of L1. */
    g->keeps_a = g->packs_b && own_panels >= KEPT_USES * g->most_panels &&
                 4 * g->band_rows * g->k <= cache_bytes / 2;
}

/* Blocks narrow towards a share's end, so that a faster core can even out what is left. Where b
 * is not packed, memory sets the pace, and long rows matter more. */
int claim(const struct gemm *g, long share, struct block *next) {
    struct share *own = &g->shares[share];
    const long width = tile_width(), parts = g->workers > 1 && g->packs_b ? 2 : 1;
    long first = atomic_load(&own->next), count;
    do {
        if (first == own->end) return 0;
        const long left = own->end - first, in_band = MIN(left, g->panels - first % g->panels);
        count = even_part(in_band, MIN(g->most_panels, CEIL_DIV(left, parts)), 1);
    } while (!atomic_compare_exchange_weak(&own->next, &first, first + count));
    next->top = first / g->panels * g->band_rows, next->m = MIN(g->band_rows, g->m - next->top);
    next->left = first % g->panels * width, next->n = MIN(count * width, g->n - next->left);
    next->deep = 0, next->k = g->depth;
    return 1;
}

int follow(const struct gemm *g, long share, const struct block *now, struct block *next) {
    const long deep = now->deep + now->k;
    if (deep == g->k) return claim(g, share, next);
    next->top = now->top, next->left = now->left, next->m = now->m, next->n = now->n;
    next->deep = deep, next->k = MIN(g->depth, g->k - deep);
    return 1;
}

int steal(const struct gemm *g, long share, struct block *next) {
    for (long other = 1; other < g->workers; other++)
        if (claim(g, (share + other) % g->workers, next)) return 1;
    return 0;
}
