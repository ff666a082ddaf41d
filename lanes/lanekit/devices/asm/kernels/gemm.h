/* A matmul's plan, and the blocks in which threads take its work. */
#pragma once
#include <stdatomic.h>

#include "kernels.h"

/* c is cut into bands of rows, and each band into panels one tile wide. A unit of work is one
 * panel of one band, at its whole depth. Each worker has a share: a run of units. */
struct share {
    _Alignas(64) atomic_long next;
    long end;
};

struct gemm {
    const char *a, *b;
    const float *bias;
    char *c;
    long m, k, n, item; /* item is the bytes of an element */
    long band_rows, panels, depth, most_panels, workers;
    int packs_b, keeps_a;
    struct share *shares;
};

/* m rows of c from `top` and n columns from `left`, summed over k steps from `deep`. */
struct block {
    long top, left, deep, m, n, k;
    float *panels; /* where its part of b is packed */
};

/* Fill in all that follows `item`. There must be room for `threads` shares. */
void plan(struct gemm *g);

/* Each of these sets `next`, or returns 0 if there is no such block. */
int claim(const struct gemm *g, long share, struct block *next);
int follow(const struct gemm *g, long share, const struct block *now, struct block *next);
int steal(const struct gemm *g, long share, struct block *next);
