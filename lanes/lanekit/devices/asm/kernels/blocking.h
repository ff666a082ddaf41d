/* The constants to tune. */
#pragma once

/* Matmul. gemm_plan.c derives its blocks from these and from the CPU's caches. */
enum {
    L1_BYTES_A_STEP = 64,    /* of a block's depth; six rows of a then take 3/8 of L1 */
    L2_SHARE = 3,            /* so many blocks of b would fill L2; two are in it at once */
    LEAST_PANELS = 5,        /* across a block, so that fetching a strip of a pays */
    MOST_PANELS = 24,        /* across a shallow one */
    DEPTH_A_STRIP = 12,      /* a strip that packs more rows of b than this waits for memory */
    LEAD_STEPS = 96,         /* b is prefetched one tile plus this many steps before packing */
    SHALLOW = 128,           /* with less depth than this, c is summed in a buffer */
    BAND_ROWS = 384,         /* share one packing of b */
    KEPT_USES = 4,           /* a band of a is copied if this many blocks will use the copy */
    UNPACKED_ROWS = 8,       /* with no more rows than this, packing b costs more than it saves */
    UNPACKED_DEPTH = 8,      /* as many rows of b as the hardware prefetcher follows well */
    NARROW = 128,            /* rows of b this short are one stream, so more are taken at once */
    FLOPS_A_THREAD = 400000, /* less work does not pay for waking another thread */
};

/* The other kinds. Lengths are in floats. */
enum {
    QUERIES = 384,         /* attention: rows that share one packing of the keys */
    KEYS = 512,            /* attention: six rows of this many scores stay in L1 */
    CHUNK = 16384,         /* a task of a streaming loop; a scan reads it twice, from L2 */
    REDUCE_CHUNK = 263168, /* read as four long streams, not a power of two apart */
    SCAN_AHEAD = 640,      /* from a lone thread's load to its prefetch */
    L1_CHUNK = 1024,       /* ewchain makes its four passes over this many */
    GUESS_FROM = 64,       /* layernorm guesses a row's mean from this many */
    WARP_AHEAD = 4,        /* rows of the image between a sample and its prefetch */
};
