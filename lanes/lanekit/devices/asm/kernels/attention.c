/* Attention with an online softmax: six rows of scores at a time, which never leave L1. */
#include <math.h>

#include "blocking.h"
#include "kernels.h"

static long task_rows(long s) {
    return ROUND_UP(CEIL_DIV(s, ROUND_UP(CEIL_DIV(s, QUERIES), threads)), TILE_ROWS);
}

static void scale_row(float *row, long n, float factor) {
    for (long j = 0; j < n; j++) row[j] *= factor;
}

static void attention_task(const void *job, long index) {
    const struct call *call = job;
    const long s = call->dim[0], d = call->dim[1], top = index * task_rows(s),
               m = MIN(task_rows(s), s - top);
    const long stride = KEYS + 16, value_floats = KEYS * ROUND_UP(d, MOST_COLUMNS);
    float *keys = scratch(KEYS * d + value_floats + TILE_ROWS * stride + m * d + 2 * m);
    float *values = keys + KEYS * d, *scores = values + value_floats,
          *q = scores + TILE_ROWS * stride;
    float *peak = q + m * d, *total = peak + m, *out = (float *)call->out + top * d;

    memcpy(q, (const float *)call->in[0] + top * d, m * d * sizeof *q);
    scale_row(q, m * d, 1 / sqrtf(d));
    for (long i = 0; i < m; i++) peak[i] = -INFINITY, total[i] = 0;
    for (long first = 0; first < s; first += KEYS) {
        const long n = MIN(KEYS, s - first);
        pack_panels(keys, (const float *)call->in[1] + first, s, d, n, 0);
        pack_panels(values, (const float *)call->in[2] + first * d, d, n, d, 0);
        for (long strip = 0; strip < m; strip += TILE_ROWS) {
            const long rows = MIN(TILE_ROWS, m - strip);
            multiply_strip(rows, d, n, q + strip * d, d, keys, scores, stride, 0);
            for (long i = strip; i < strip + rows; i++) {
                float *row = scores + (i - strip) * stride;
                const float higher = row_largest(row, n, peak[i]);
                if (first && higher > peak[i]) {
                    const float fade = expf(peak[i] - higher);
                    scale_row(out + i * d, d, fade);
                    total[i] *= fade;
                }
                total[i] += row_exp_sum(row, row, n, row, peak[i] = higher);
            }
            multiply_strip(rows, n, d, scores, stride, values, out + strip * d, d, first > 0);
        }
    }
    for (long i = 0; i < m; i++) scale_row(out + i * d, d, 1 / total[i]);
}

EXPORT void versus_attention_f32(const struct call *call) {
    run_tasks(attention_task, call, CEIL_DIV(call->dim[0], task_rows(call->dim[0])));
}
