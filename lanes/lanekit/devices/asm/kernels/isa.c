/* Choosing an instruction set, and the loop that measures its arithmetic ceiling. */
#include "kernels.h"

const struct isa *isa;
long threads, l1_bytes, l2_bytes, cache_bytes;

#define EACH_ROW(DO, set) DO(set, 1), DO(set, 2), DO(set, 3), DO(set, 4), DO(set, 5), DO(set, 6)
#define TWO(set, rows) tile_##set##_##rows##x1, tile_##set##_##rows##x2
#define FOUR(set, rows) TWO(set, rows), tile_##set##_##rows##x3, tile_##set##_##rows##x4
#define TWO_WIDE(set, rows) {TWO(set, rows)}
#define FOUR_WIDE(set, rows) {FOUR(set, rows)}
#define DECLARE(field, name) __typeof__(*isa->field) name;

#ifdef __x86_64__
#include <cpuid.h>

#define PLAIN(DO, set)                                                                  \
    DO(peak, peak_##set) DO(sum, sum_##set) DO(squares, squares_##set)                  \
    DO(sum_of_four, sum_of_four_##set) DO(exp_sum_passing, exp_sum_passing_##set)       \
    DO(largest, largest_##set) DO(exp_sum, exp_sum_##set) DO(warp, warp_##set)          \
    DO(tanh_of_sum, tanh_of_sum_##set) DO(tanh_of_square_sum, tanh_of_square_sum_##set)
#define BOTH(DO, name, set) DO(name[0], name##_##set##_vmovups) DO(name[1], name##_##set##_vmovntps)
#define LOOPS(DO, set)                                                                  \
    PLAIN(DO, set) BOTH(DO, scale, set) BOTH(DO, normalise, set) BOTH(DO, scan, set)    \
    BOTH(DO, stencil, set) BOTH(DO, copy, set) BOTH(DO, gelu, set) BOTH(DO, gelutanh, set)
#define FIELD(field, name) .field = name,

tile_fn EACH_ROW(FOUR, avx512), EACH_ROW(TWO, avx2);
LOOPS(DECLARE, avx512)
LOOPS(DECLARE, avx2)

static const struct isa sets[] = {
    {"avx512", 16, 4, {EACH_ROW(FOUR_WIDE, avx512)}, LOOPS(FIELD, avx512)},
    {"avx2", 8, 2, {EACH_ROW(TWO_WIDE, avx2)}, LOOPS(FIELD, avx2)},
};

/* The CPU must have the instructions, and the system must save their registers. */
static int runs_here(const struct isa *set) {
    unsigned a, b, c, d, saved;
    const unsigned needed = bit_OSXSAVE | bit_FMA;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (saved & 6) != 6) return 0;
    return set->lanes == 8 || ((b & bit_AVX512F) && (saved & 0xe0) == 0xe0);
}
#else
tile_fn EACH_ROW(FOUR, neon);
DECLARE(peak, peak_neon)

static const struct isa sets[] = {{"neon", 4, 4, {EACH_ROW(FOUR_WIDE, neon)}, .peak = peak_neon}};

static int runs_here(const struct isa *set) { return set != NULL; }
#endif

/* Use the named set, or for "auto" the widest. Return its name, or NULL if it cannot run here. */
EXPORT const char *versus_open(const char *name, long thread_count, long l1, long l2,
                               long last_level) {
    for (const struct isa *set = sets; set < sets + sizeof sets / sizeof *sets; set++) {
        if ((strcmp(name, "auto") && strcmp(name, set->name)) || !runs_here(set)) continue;
        isa = set, threads = thread_count, l1_bytes = l1, l2_bytes = l2, cache_bytes = last_level;
        start_pool();
        return set->name;
    }
    return NULL;
}

enum { PEAK_COUNT = 1 << 16, PEAK_TASKS = 16 };

static void peak_task(const void *job, long index) {
    (void)job, (void)index;
    isa->peak(PEAK_COUNT);
}

/* Multiply and add on every thread. Return the flops done. */
EXPORT long versus_peak(void) {
    run_tasks(peak_task, NULL, PEAK_TASKS * threads);
    return 2 * 12 * isa->lanes * PEAK_COUNT * PEAK_TASKS * threads;
}
