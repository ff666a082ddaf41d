/* A lane in C, written from the schema alone: matmul_f32_N under the fixed protocol.
 *
 *     cc -O2 examples/c_lane.c -lm -o c_lane
 *     ./c_lane matmul_f32_128 | versus validate -
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ROW "{\"schema\": \"accy.versus/v2\", \"system\": \"c\", "

static long n;
static float *a, *b, *c;

static float stream(uint32_t s) {
    for (int i = 0; i < 2; i++) s = s * 1664525u + 1013904223u;
    return (float)(s >> 8) / 16777216.0f - 0.5f;
}

static void matmul(void) {
    for (long i = 0; i < n; i++) {
        for (long j = 0; j < n; j++) c[i * n + j] = 0;
        for (long k = 0; k < n; k++)
            for (long j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
    }
}

/* Through this pointer, the compiler cannot drop or merge the timed calls. */
static void (*volatile kernel)(void) = matmul;

/* Every element against float64, within the worst case for a float32 sum. NaN fails. */
static int is_right(void) {
    for (long i = 0; i < n * n; i++) {
        double sum = 0, mass = 0;
        for (long k = 0; k < n; k++) {
            double term = (double)a[i / n * n + k] * b[k * n + i % n];
            sum += term, mass += fabs(term);
        }
        if (!(fabs(c[i] - sum) <= (n + 1) * 0x1p-24 * mass)) return 0;
    }
    return 1;
}

static long long now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static int ascending(const void *x, const void *y) {
    return (*(const long long *)x > *(const long long *)y) - (*(const long long *)x < *(const long long *)y);
}

static void sample(long long *ns, int count, int depth) {
    for (int i = 0; i < count; i++) {
        if (depth > 1) kernel();
        long long began = now_ns();
        for (int call = 0; call < depth; call++) kernel();
        ns[i] = (now_ns() - began) / depth;
    }
    qsort(ns, count, sizeof *ns, ascending);
}

static void print(const char *metric, const long long *ns, int count) {
    printf(ROW "\"workload\": \"matmul_f32_%ld\", \"metric\": \"%s\", \"status\": \"ok\", "
               "\"oracle\": \"passed\", \"samples\": %d, \"median_ns\": %lld, \"p10_ns\": %lld, "
               "\"p90_ns\": %lld, \"flops\": %ld, \"moved_bytes\": %ld}\n",
           n, metric, count, ns[count / 2], ns[count / 10], ns[9 * count / 10], 2 * n * n * n, 12 * n * n);
}

int main(int argc, char **argv) {
    char extra;
    if (argc != 2 || sscanf(argv[1], "matmul_f32_%ld%c", &n, &extra) != 1 || n < 1 || n > 4096) {
        fputs("usage: c_lane matmul_f32_N, with N from 1 to 4096\n", stderr);
        return 2;
    }
    if (!(a = malloc(3 * n * n * sizeof *a))) return 1;
    b = a + n * n, c = b + n * n;
    for (long i = 0; i < 2 * n * n; i++) a[i] = stream(i);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts(ROW "\"meta\": true, \"device\": \"cpu\", \"detail\": \"plain loops, one thread\"}");

    long long latency[20], dispatch[50], pipeline[5];
    for (int i = 0; i < 3; i++) kernel();
    int right = is_right();
    if (right) sample(latency, 20, 1), sample(dispatch, 50, 1), sample(pipeline, 5, 16);
    if (!right || !is_right()) {
        printf(ROW "\"workload\": \"matmul_f32_%ld\", \"metric\": \"latency_ns\", \"status\": \"failed\", "
                   "\"oracle\": \"failed\", \"note\": \"the product is wrong\"}\n", n);
        return 1;
    }
    print("kernel_ns", latency, 20), print("latency_ns", latency, 20);
    print("dispatch_ns", dispatch, 50), print("pipeline_ns", pipeline, 5);
    return 0;
}
