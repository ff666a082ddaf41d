/* Matrix products. A block of b stays in L2 while strips of a pass by it. In float32, the
 * micro-kernel packs the next block between its steps, so that the arithmetic hides the reading. */
#include "gemm.h"

#include "blocking.h"

struct worker {
    float *copy, *sums; /* of a, and of c */
    long stride;        /* of `copy` */
    long kept_top;      /* the band that `copy` holds, or -1 */
};

static void narrow(uint16_t *restrict to, const float *restrict from, long n) {
    for (long i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, from + i, sizeof bits);
        to[i] = from[i] != from[i] ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}

/* A row's length in our own buffers, such that rows fall on different sets of L1. */
static long padded(long floats) { return ROUND_UP(floats, 16) | 16; }

static const char *a_of(const struct gemm *g, const struct block *block, long row) {
    return g->a + ((block->top + row) * g->k + block->deep) * g->item;
}

static const char *b_of(const struct gemm *g, const struct block *block) {
    return g->b + (block->deep * g->n + block->left) * g->item;
}

/* A strip of under four rows leaves the multipliers idle, so the last two share their rows. */
static long strip_rows(long left) {
    return left <= TILE_ROWS ? left : left < TILE_ROWS + 4 ? CEIL_DIV(left, 2) : TILE_ROWS;
}

/* b is read in place only where whole vectors end inside it. */
static int is_packed(const struct gemm *g, const struct block *block) {
    const long last_row = block->deep + block->k - 1, columns = ROUND_UP(block->n, isa->lanes);
    return g->packs_b || last_row * g->n + block->left + columns > g->k * g->n;
}

static void pack_from(const struct gemm *g, const struct block *block, long column) {
    if (is_packed(g, block) && column < block->n)
        pack_panels(block->panels + column * block->k, b_of(g, block) + column * g->item, g->n,
                    block->k, block->n - column, g->item == 2);
}

static float *copy_of(const struct gemm *g, const struct worker *w, const struct block *block,
                      long row) {
    return w->copy + (g->keeps_a ? (block->deep / g->depth * g->band_rows + row) * w->stride : 0);
}

static void point_at_a(const struct gemm *g, const struct worker *w, const struct block *block,
                       long row, long rows, struct strip *strip) {
    const char *from = a_of(g, block, row);
    strip->a = from, strip->lda = 4 * g->k;
    if (g->item == 4 && !g->keeps_a) return;
    float *copy = copy_of(g, w, block, row);
    for (long r = 0; block->top != w->kept_top && r < rows; r++)
        widen(copy + r * w->stride, from + r * g->k * g->item, block->k, g->item == 2);
    strip->a = copy, strip->lda = 4 * w->stride;
}

static void prefetch_a(const struct gemm *g, const struct worker *w, const struct block *block,
                       long row, struct strip *strip) {
    if (block->top == w->kept_top)
        strip->next_a = copy_of(g, w, block, row), strip->next_lda = 4 * w->stride;
    else
        strip->next_a = a_of(g, block, row), strip->next_lda = g->k * g->item;
}

/* Have the strip pack up to `rows` rows of `next` from `row` on, in its first `panels` panels. */
static void pack_meanwhile(const struct gemm *g, const struct block *next, long panels, long row,
                           long rows, struct strip *strip) {
    strip->pack_tiles = panels && row < next->k ? panels : 0;
    if (!strip->pack_tiles) return;
    strip->pack_rows = MIN(rows, next->k - row);
    strip->from = b_of(g, next) + 4 * row * g->n, strip->to = next->panels + row * tile_width();
}

/* Shallow blocks visit c often. In place its rows may collide in L1, and cores fight over its
 * edges. */
static int sums_apart(const struct gemm *g) {
    return g->item == 2 || g->depth < MIN(g->k, SHALLOW);
}

static void finish_rows(const struct gemm *g, const struct block *block, long row, long rows,
                        float *c, long ldc) {
    for (long r = 0; r < rows; r++, c += ldc) {
        if (g->bias) row_tanh(0, c, c, g->bias + block->left, block->n);
        char *out = g->c + ((block->top + row + r) * g->n + block->left) * g->item;
        if (g->item == 2)
            narrow((uint16_t *)out, c, block->n);
        else if (sums_apart(g))
            memcpy(out, c, 4 * block->n);
    }
}

/* Multiply `now`, and leave `next` packed, if there is one. */
static void multiply_block(const struct gemm *g, struct worker *w, const struct block *now,
                           const struct block *next) {
    const int bf16 = g->item == 2, packed = is_packed(g, now), last = now->deep + now->k == g->k;
    const long width = tile_width(), ldc = sums_apart(g) ? padded(now->n) : g->n;
    struct strip strip = {
        .k = now->k,
        .ldc = 4 * ldc,
        .accumulate = now->deep > 0,
        .ldb = 4 * (packed ? width : g->n),
        .panel = 4 * width * (packed ? now->k : 1),
    };
    const long panels = next && g->packs_b && !bf16 ? MIN(now->n, next->n) / width : 0;
    const long piece = panels ? CEIL_DIV(next->k, CEIL_DIV(now->m, TILE_ROWS)) : 0;
    if (panels) {
        strip.ld_from = 4 * g->n, strip.to_panel = 4 * next->k * width;
        strip.lead = MIN(panels, 1 + CEIL_DIV(LEAD_STEPS, now->k));
        strip.last_lead = 4 * (piece * g->n - (panels - strip.lead) * width);
        strip.pace = now->k / STRIP_UNROLL / piece;
    }
    for (long row = 0, rows, packed_rows = 0; row < now->m; row += rows, packed_rows += piece) {
        rows = strip_rows(now->m - row);
        float *c = sums_apart(g) ? w->sums + row * ldc
                                 : (float *)g->c + (now->top + row) * ldc + now->left;
        strip.b = packed ? (const char *)now->panels : b_of(g, now), strip.c = c;
        point_at_a(g, w, now, row, rows, &strip);
        if (row + rows < now->m)
            prefetch_a(g, w, now, row + rows, &strip);
        else
            prefetch_a(g, w, next ? next : now, 0, &strip);
        pack_meanwhile(g, next, panels, packed_rows, piece, &strip);
        multiply_tiles(&strip, rows, now->n);
        if (last) finish_rows(g, now, row, rows, c, ldc);
    }
    if (last && g->keeps_a) w->kept_top = now->top;
    if (next) pack_from(g, next, panels * width);
}

static void work(const void *job, long share) {
    const struct gemm *g = job;
    const long columns = g->most_panels * tile_width(), b_floats = g->depth * columns;
    const long stride = padded(g->depth);
    const long a_floats =
        stride * (g->keeps_a ? g->band_rows * CEIL_DIV(g->k, g->depth) : TILE_ROWS);
    float *memory =
        scratch(2 * b_floats + a_floats + (sums_apart(g) ? g->band_rows * padded(columns) : 0));
    struct worker w = {memory + 2 * b_floats, memory + 2 * b_floats + a_floats, stride, -1};
    struct block now = {.panels = memory}, next = {.panels = memory + b_floats};
    for (int more = claim(g, share, &now); more || steal(g, share, &now);) {
        pack_from(g, &now, 0);
        do {
            more = follow(g, share, &now, &next);
            multiply_block(g, &w, &now, more ? &next : NULL);
            const struct block done = now;
            now = next, next = done;
        } while (more);
    }
}

static void gemm(const struct call *call, const float *bias, long item) {
    struct share shares[threads];
    struct gemm g = {
        .a = call->in[0],
        .b = call->in[1],
        .bias = bias,
        .c = call->out,
        .m = call->dim[0],
        .k = call->dim[1],
        .n = call->dim[2],
        .item = item,
        .shares = shares,
    };
    plan(&g);
    run_tasks(work, &g, g.workers);
}

EXPORT void versus_matmul_f32(const struct call *call) { gemm(call, NULL, 4); }
EXPORT void versus_matmul_bf16(const struct call *call) { gemm(call, NULL, 2); }
EXPORT void versus_dense_f32(const struct call *call) { gemm(call, call->in[2], 4); }
