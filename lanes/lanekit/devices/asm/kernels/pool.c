/* A persistent thread pool. Idle threads spin for a moment, as OpenMP's do, and then sleep. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels.h"

enum { SPINS = 20000, HUGE_PAGE = 2 << 20 };

static void (*task)(const void *, long);
static const void *job;
static long count;
static _Alignas(64) atomic_long unclaimed;
static _Alignas(64) atomic_long unfinished;
static _Alignas(64) atomic_long sleepers;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;

/* One step of a busy wait. It yields now and then, in case the awaited thread shares this core. */
void relax(void) {
    static _Thread_local unsigned waits;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
    if (++waits % 1024 == 0) sched_yield();
}

/* A claimed task keeps its job unfinished, so the job's fields cannot change under it. */
static int run_one(void) {
    long left = atomic_load(&unclaimed);
    while (left > 0 && !atomic_compare_exchange_weak(&unclaimed, &left, left - 1)) continue;
    if (left <= 0) return 0;
    task(job, count - left);
#ifdef __x86_64__
    __builtin_ia32_sfence(); /* streaming stores are not ordered otherwise */
#endif
    atomic_fetch_sub(&unfinished, 1);
    return 1;
}

static void *serve(void *unused) {
    for (;;) {
        for (int idle = 0; idle < SPINS; idle = run_one() ? 0 : idle + 1) relax();
        pthread_mutex_lock(&mutex);
        atomic_fetch_add(&sleepers, 1);
        if (atomic_load(&unclaimed) == 0) pthread_cond_wait(&posted, &mutex);
        atomic_fetch_sub(&sleepers, 1);
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

void start_pool(void) {
    static long started = 1;
    for (pthread_t thread; started < threads; started++)
        if (pthread_create(&thread, NULL, serve, NULL)) threads = started;
}

void run_tasks(void (*new_task)(const void *, long), const void *new_job, long new_count) {
    if (new_count == 1 || threads == 1) {
        for (long index = 0; index < new_count; index++) new_task(new_job, index);
        atomic_thread_fence(memory_order_seq_cst);
        return;
    }
    task = new_task, job = new_job, count = new_count;
    atomic_store(&unfinished, new_count);
    atomic_store(&unclaimed, new_count);
    if (atomic_load(&sleepers)) {
        pthread_mutex_lock(&mutex);
        pthread_cond_broadcast(&posted);
        pthread_mutex_unlock(&mutex);
    }
    while (run_one()) continue;
    while (atomic_load(&unfinished)) relax();
}

float *scratch(long floats) {
    static _Thread_local void *buffer;
    static _Thread_local long size;
    if (floats > size) {
        free(buffer);
        size = ROUND_UP(floats, HUGE_PAGE / 4);
        if (posix_memalign(&buffer, HUGE_PAGE, 4 * size)) {
            fputs("asmlane: out of memory\n", stderr);
            abort();
        }
#ifdef MADV_HUGEPAGE
        /* Small pages fall on L2's sets at random, and some sets would overflow. */
        madvise(buffer, 4 * size, MADV_HUGEPAGE);
#endif
    }
    return buffer;
}
