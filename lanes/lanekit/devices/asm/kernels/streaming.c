/* The kinds that stream through memory. The assembly takes whole vectors, and C the few left. */
#include <math.h>
#include <stdatomic.h>

#include "blocking.h"
#include "kernels.h"

static const float EPSILON = 1e-5f;

/* Bypass the caches when input and output cannot stay in them anyway. */
static int streams(const float *out, long all_floats) {
    return 8 * all_floats > cache_bytes && (uintptr_t)out % 64 == 0;
}

static float row_sum(const float *x, long n) {
    float total = whole(n) ? isa->sum(x, whole(n), 0) : 0;
    for (long j = whole(n); j < n; j++) total += x[j];
    return total;
}

float row_largest(const float *x, long n, float least) {
    if (whole(n)) least = isa->largest(x, whole(n), least);
    for (long j = whole(n); j < n; j++) least = MAX(least, x[j]);
    return least;
}

float row_exp_sum(float *out, const float *x, long n, const float *ahead, float shift) {
    float total = whole(n) ? isa->exp_sum(out, x, whole(n), ahead, shift) : 0;
    for (long j = whole(n); j < n; j++) total += out[j] = expf(x[j] - shift);
    return total;
}

void row_tanh(int squared, float *out, const float *a, const float *b, long n) {
    if (whole(n)) (squared ? isa->tanh_of_square_sum : isa->tanh_of_sum)(out, a, b, whole(n));
    for (long j = whole(n); j < n; j++) out[j] = tanhf((squared ? a[j] * a[j] : a[j]) + b[j]);
}

/* ---- One dimension, a chunk a task ---- */

struct chunks {
    const float *x;
    float *out;
    long n;
    _Alignas(64) atomic_long summed; /* chunks whose sums are in `total` */
    double total;
};

static void over_chunks(void (*task)(const void *, long), const struct call *call) {
    struct chunks job = {.x = call->in[0], .out = call->out, .n = call->dim[0]};
    run_tasks(task, &job, CEIL_DIV(job.n, CHUNK));
}

static void ewchain_task(const void *job, long index) {
    const struct chunks *c = job;
    for (long at = index * CHUNK; at < MIN(c->n, (index + 1) * CHUNK); at += L1_CHUNK)
        for (int step = 0; step < 4; step++)
            row_tanh(1, c->out + at, (step ? c->out : c->x) + at, c->x + at,
                     MIN(L1_CHUNK, c->n - at));
}

static void map_chunk(map_fn *const map[2], const struct chunks *c, long index) {
    const long at = index * CHUNK, n = MIN(CHUNK, c->n - at);
    if (whole(n)) map[streams(c->out, c->n)](c->out + at, c->x + at, whole(n));
    if (n == whole(n)) return;
    float last[MOST_LANES] = {0};
    memcpy(last, c->x + at + whole(n), (n - whole(n)) * sizeof *last);
    map[0](last, last, isa->lanes);
    memcpy(c->out + at + whole(n), last, (n - whole(n)) * sizeof *last);
}

static void copy_task(const void *job, long index) { map_chunk(isa->copy, job, index); }
static void gelu_task(const void *job, long index) { map_chunk(isa->gelu, job, index); }
static void gelutanh_task(const void *job, long index) { map_chunk(isa->gelutanh, job, index); }

static void reduce_task(const void *job, long index) {
    const struct chunks *c = job;
    const long at = index * REDUCE_CHUNK, n = MIN(REDUCE_CHUNK, c->n - at), quarter = whole(n / 4);
    const float *x = c->x + at;
    c->out[index] =
        (quarter ? isa->sum_of_four(x, quarter) : 0) + row_sum(x + 4 * quarter, n - 4 * quarter);
}

/* Return the sum of the chunk's whole vectors. */
static float scan_chunk(const struct chunks *c, long at, long ahead, float carry) {
    const long n = MIN(CHUNK, c->n - at);
    const float *x = c->x + at;
    float *out = c->out + at, sum = 0;
    if (whole(n))
        sum = isa->scan[n == CHUNK && streams(out, c->n)](out, x, whole(n), x + ahead, carry);
    for (long j = whole(n); j < n; j++) out[j] = (j ? out[j - 1] : carry) + x[j];
    return sum;
}

/* Summing a chunk brings it into L2 and frees the next task to go on; only then is it scanned.
 * A lone thread has nobody to free. */
static void scan_task(const void *job, long index) {
    struct chunks *c = (struct chunks *)job;
    const long at = index * CHUNK;
    if (threads == 1) {
        c->total += scan_chunk(c, at, SCAN_AHEAD, c->total);
        return;
    }
    const float sum = at + CHUNK < c->n ? row_sum(c->x + at, CHUNK) : 0;
    while (atomic_load(&c->summed) != index) relax();
    const float carry = c->total;
    c->total += sum;
    atomic_store(&c->summed, index + 1);
    scan_chunk(c, at, threads * CHUNK, carry);
}

EXPORT void versus_ewchain_f32(const struct call *call) { over_chunks(ewchain_task, call); }
EXPORT void versus_copy_f32(const struct call *call) { over_chunks(copy_task, call); }
EXPORT void versus_gelu_f32(const struct call *call) { over_chunks(gelu_task, call); }
EXPORT void versus_gelutanh_f32(const struct call *call) { over_chunks(gelutanh_task, call); }
EXPORT void versus_scan_f32(const struct call *call) { over_chunks(scan_task, call); }

EXPORT void versus_reduce_f32(const struct call *call) {
    const long count = CEIL_DIV(call->dim[0], REDUCE_CHUNK);
    const struct chunks job = {.x = call->in[0], .out = scratch(count), .n = call->dim[0]};
    run_tasks(reduce_task, &job, count);
    *(float *)call->out = row_sum(job.out, count);
}

/* ---- Two dimensions, a run of rows a task ---- */

typedef void row_fn(const struct call *call, long row, const float *x, float *out, long n,
                    int stream);

struct rows {
    const struct call *call;
    row_fn *each;
    long task_rows;
};

static void rows_task(const void *job, long index) {
    const struct rows *r = job;
    const long m = r->call->dim[0], n = r->call->dim[1];
    for (long row = index * r->task_rows; row < MIN(m, (index + 1) * r->task_rows); row++) {
        float *out = (float *)r->call->out + row * n;
        r->each(r->call, row, (const float *)r->call->in[0] + row * n, out, n, streams(out, m * n));
    }
}

static void over_rows(void (*task)(const void *, long), row_fn *each, const struct call *call) {
    const long m = call->dim[0], n = call->dim[1];
    const struct rows job = {call, each, MAX(CEIL_DIV(CHUNK, n), CEIL_DIV(m, 16 * threads))};
    run_tasks(task, &job, CEIL_DIV(m, job.task_rows));
}

static void softmax_row(const struct call *call, long row, const float *x, float *out, long n,
                        int stream) {
    (void)call, (void)row, (void)stream;
    const float factor = 1 / row_exp_sum(out, x, n, x + n, row_largest(x, n, -INFINITY));
    if (whole(n)) isa->scale[0](out, out, whole(n), factor);
    for (long j = whole(n); j < n; j++) out[j] *= factor;
}

/* Each row's result leaves for memory while the next row's exps are made. */
static void streamed_softmax_task(const void *job, long index) {
    const struct rows *r = job;
    const long n = r->call->dim[1], top = index * r->task_rows,
               rows = MIN(r->task_rows, r->call->dim[0] - top);
    const float *x = (const float *)r->call->in[0] + top * n;
    float *out = (float *)r->call->out + top * n, *weights = scratch(n);
    struct exps last = {isa->exp_sum(weights, x, n, x + n, isa->largest(x, n, -INFINITY)),
                        rows > 1 ? isa->largest(x + n, n, -INFINITY) : 0};
    for (long row = 1; row < rows; row++, out += n) {
        x += n;
        last = isa->exp_sum_passing(weights, x, n, row + 1 < rows ? x + n : x, out,
                                    last.next_largest, 1 / last.total);
    }
    isa->scale[1](out, weights, n, 1 / last.total);
}

static float row_variance(const float *x, long n, float mean) {
    float squares = whole(n) ? isa->squares(x, whole(n), mean) : 0;
    for (long j = whole(n); j < n; j++) squares += (x[j] - mean) * (x[j] - mean);
    return squares / n;
}

/* Each row is measured, around a guess at its mean, while the one before it is written.
 * rmsnorm has no third input, and no mean. */
static void norm_task(const void *job, long index) {
    const struct rows *r = job;
    const long m = r->call->dim[0], n = r->call->dim[1], top = index * r->task_rows,
               end = MIN(m, top + r->task_rows);
    const float *x = (const float *)r->call->in[0] + top * n, *gamma = r->call->in[1],
                *beta = r->call->in[2];
    float *out = (float *)r->call->out + top * n;
    float mean = beta ? row_sum(x, n) / n : 0, variance = row_variance(x, n, mean);
    for (long row = top; row < end; row++, x += n, out += n) {
        const float *next = row + 1 < end ? x + n : x, factor = 1 / sqrtf(variance + EPSILON);
        const float guess = beta ? row_sum(next, MIN(n, GUESS_FROM)) / MIN(n, GUESS_FROM) : 0;
        struct sums sums = {0, 0};
        if (whole(n))
            sums = isa->normalise[streams(out, m * n)](out, x, whole(n), next, gamma, beta, mean,
                                                       factor, guess);
        for (long j = whole(n); j < n; j++) {
            out[j] = (x[j] - mean) * factor * gamma[j] + (beta ? beta[j] : 0);
            sums.plain += next[j] - guess, sums.squared += (next[j] - guess) * (next[j] - guess);
        }
        const float miss = beta ? sums.plain / n : 0;
        mean = guess + miss, variance = sums.squared / n - miss * miss;
        if (miss * miss > variance) /* the subtraction cancelled */
            mean = row_sum(next, n) / n, variance = row_variance(next, n, mean);
    }
}

static void stencil_row(const struct call *call, long row, const float *x, float *out, long n,
                        int stream) {
    const int has_above = row > 0, has_below = row + 1 < call->dim[0];
    /* The ends of a row, a cache line each, and the first and last rows lack a neighbour. */
    const long first = has_above && has_below ? MIN(16, n) : n, end = MAX(first, (n - 1) & -16L);
    if (end > first)
        isa->stencil[stream](out + first, x + first, end - first, x + 2 * n + first, x - n + first,
                             x + n + first);
    /* A plain store to a line that is not cached would hold up the streaming stores behind it. */
    float line[16];
    for (long at = 0; at < n; at = at + 16 == first ? end : at + 16) {
        const long count = MIN(16, n - at);
        for (long j = at; j < at + count; j++) {
            const float vertical = (has_above ? x[j - n] : 0) + (has_below ? x[j + n] : 0);
            line[j - at] = (vertical + ((j ? x[j - 1] : 0) + (j + 1 < n ? x[j + 1] : 0))) * 0.25f;
        }
        if (count == 16)
            isa->copy[stream](out + at, line, 16);
        else
            memcpy(out + at, line, count * sizeof *out);
    }
}

EXPORT void versus_softmax_f32(const struct call *call) {
    const long n = call->dim[1];
    const int streamed = streams(call->out, call->dim[0] * n) && n % MOST_LANES == 0 &&
                         16 * n * threads <= cache_bytes; /* each keeps three rows cached */
    over_rows(streamed ? streamed_softmax_task : rows_task, softmax_row, call);
}

EXPORT void versus_layernorm_f32(const struct call *call) { over_rows(norm_task, NULL, call); }
EXPORT void versus_rmsnorm_f32(const struct call *call) { over_rows(norm_task, NULL, call); }
EXPORT void versus_stencil5_f32(const struct call *call) {
    over_rows(rows_task, stencil_row, call);
}

static void warp_row(const struct call *call, long row, const float *x, float *out, long n,
                     int stream) {
    (void)x, (void)stream;
    const long m = call->dim[0];
    const float c = call->constant[0], s = call->constant[1], tx = call->constant[2],
                ty = call->constant[3];
    const float *image = call->in[0];
    struct warp_row at = {
        row * s + tx,      row * c + ty,      c, s, n - 1, m - 1, n - 2, MAX(m - 2, 0), n, 0,
        m > 1 ? 4 * n : 0, 4 * n * WARP_AHEAD};
    if (n == 1) { /* there are no pairs to load */
        const float y = MIN(MAX(at.y, 0), at.last_y), down = y - (long)y;
        *out = image[(long)y] * (1 - down) + image[MIN((long)y + 1, m - 1)] * down;
        return;
    }
    for (; at.first_column < n; at.first_column += WARP_MOST, out += WARP_MOST) {
        const long count = MIN(WARP_MOST, n - at.first_column);
        float edge[WARP_MOST];
        isa->warp(count == whole(count) ? out : edge, image, ROUND_UP(count, isa->lanes), &at);
        if (count != whole(count)) memcpy(out, edge, count * sizeof *out);
    }
}

EXPORT void versus_warp2d_f32(const struct call *call) { over_rows(rows_task, warp_row, call); }
