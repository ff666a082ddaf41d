/* What the C drivers share: the assembly's contracts, the thread pool, and the call from Python. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "strip.h"

#define EXPORT __attribute__((visibility("default")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

enum { TILE_ROWS = 6, MOST_VECTORS = 4, MOST_LANES = 16, MOST_COLUMNS = MOST_VECTORS * MOST_LANES };

typedef void map_fn(float *out, const float *x, long n);

struct sums {
    float plain, squared;
};

struct exps {
    float total, next_largest;
};

enum { WARP_MOST = 256 };

struct warp_row {
    float x, y; /* where the row's column 0 samples */
    float c, s, last_x, last_y;
    float last_left, last_top; /* of a sample's 2×2 square */
    int32_t width, first_column;
    int64_t below, ahead; /* bytes from a square's top to its bottom, and to what is prefetched */
};

/* n counts floats, and is a positive multiple of `lanes`. `ahead` is only prefetched, so it may
 * point anywhere. Of two versions, [1] streams past the caches and needs `out` aligned. */
struct isa {
    const char *name;
    long lanes, vectors; /* floats in a vector; vectors across the widest tile */
    tile_fn *tile[TILE_ROWS][MOST_VECTORS];
    void (*peak)(long count);
    float (*sum)(const float *x, long n, float unused);
    float (*sum_of_four)(const float *x, long n);          /* of 4n floats, read as four streams */
    float (*squares)(const float *x, long n, float shift); /* of x - shift */
    float (*largest)(const float *x, long n, float least);
    float (*exp_sum)(float *out, const float *x, long n, const float *ahead, float shift);
    /* The same, but it first streams factor * out to `earlier`, and finds the largest of `next`.
     * So memory is busy all through the exps. */
    struct exps (*exp_sum_passing)(float *out, const float *x, long n, const float *next,
                                   float *earlier, float shift, float factor);
    void (*tanh_of_sum)(float *out, const float *a, const float *b, long n);
    void (*tanh_of_square_sum)(float *out, const float *a, const float *b, long n); /* a a + b */
    void (*warp)(float *out, const float *image, long n,
                 const struct warp_row *row); /* n <= WARP_MOST */
    void (*scale[2])(float *out, const float *x, long n, float factor);
    /* Also reads `next`, so that loads overlap the stores, and sums next - next_shift. */
    struct sums (*normalise[2])(float *out, const float *x, long n, const float *next,
                                const float *gamma, const float *beta_or_null, float shift,
                                float factor, float next_shift);
    /* Returns the sum of x, without the carry. */
    float (*scan[2])(float *out, const float *x, long n, const float *ahead, float carry);
    void (*stencil[2])(float *out, const float *middle, long n, const float *ahead,
                       const float *above, const float *below); /* reads middle[-1] to middle[n] */
    map_fn *copy[2], *gelu[2], *gelutanh[2];
};

extern const struct isa *isa;
extern long threads, l1_bytes, l2_bytes, cache_bytes;

/* One call: the kind's inputs in order, its output, and the numbers of its size. */
struct call {
    const void *in[3];
    void *out;
    long dim[3];
    float constant[4];
};

/* Run task(job, 0) to task(job, count - 1) on the pool, starting them in order. */
void run_tasks(void (*task)(const void *job, long index), const void *job, long count);
void start_pool(void);
void relax(void);
/* This thread's own aligned buffer. A later, larger request moves it. */
float *scratch(long floats);

/* Copy n floats, or n bf16 numbers as floats. */
void widen(float *restrict to, const void *restrict from, long n, int bf16);
/* A block of b as panels one tile wide, zero-padded to whole vectors, and multiplying by it. */
void pack_panels(float *to, const void *b, long ldb, long k, long n, int bf16);
void multiply_tiles(struct strip *strip, long rows, long n); /* sets `tiles` for n columns */
void multiply_strip(long rows, long k, long n, const float *a, long lda, const float *panels,
                    float *c, long ldc, int accumulate);

/* The vector loops for any n. */
float row_largest(const float *x, long n, float least);
float row_exp_sum(float *out, const float *x, long n, const float *ahead, float shift);
void row_tanh(int squared, float *out, const float *a, const float *b, long n);

static inline long whole(long n) { return n & -isa->lanes; }
static inline long tile_width(void) { return isa->lanes * isa->vectors; }
