/* Block sizes, in floats. They are apart from the kernels so that they can be tuned. */
#pragma once

enum {
    DEPTH = 384,             /* of a packed block of b; six rows of a this long stay in L1 */
    L2_SHARE = 2,            /* that block takes this fraction of L2 */
    UNPACKED_ROWS = 12,      /* with no more rows than this, packing b costs more than it saves */
    FLOPS_A_THREAD = 400000, /* less work does not pay for waking another thread */
    QUERIES = 384,           /* attention: rows that share one packing of the keys */
    KEYS = 512,              /* attention: six rows of this many scores stay in L1 */
    CHUNK = 32768,           /* a task of a streaming loop; a scan reads it twice, from L2 */
    REDUCE_CHUNK = 262144,   /* read as four streams, each long enough for the prefetcher */
    L1_CHUNK = 1024,         /* ewchain makes its four passes over this many */
    GUESS_FROM = 64,         /* layernorm guesses a row's mean from this many */
    WARP_AHEAD = 4,          /* rows of the image between a sample and its prefetch */
};
