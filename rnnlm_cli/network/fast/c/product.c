/* A matrix product, for the processors on which torch's own is slow. */

#include <string.h>

#include "vectors.h"

/* A block of the right matrix has so many rows and columns. It stays in the cache. */
#define BLOCK 256

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* torch multiplies with Intel's MKL, which does not use AVX-512 on AMD's processors. */
int64_t product_pays(int64_t threads) {
#if defined(__AVX512F__)
    __builtin_cpu_init();
    return __builtin_cpu_is("amd") != 0;
#else
    return 0;
#endif
}

/* sums += a b, for [height, depth] a and [depth, width] b. Each of these has a step from one row to
 * the next, and one from column to column. `panels` is room for b, with its width rounded up. */
void add_matrix_product(
    int64_t threads, int64_t height, int64_t depth, int64_t width,
    const float *a, int64_t a_down, int64_t a_across,
    const float *b, int64_t b_down, int64_t b_across,
    float *panels, float *sums
) {
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(static) collapse(2)
        for (int64_t column = 0; column < width; column += PANEL)
            for (int64_t k = 0; k < depth; k++) {
                float *to = panels + column * depth + k * PANEL;
                const float *from = b + k * b_down + column * b_across;
                if (b_across == 1 && column + PANEL <= width)
                    memcpy(to, from, PANEL * sizeof(float));
                else
                    for (int64_t n = 0; n < PANEL; n++)
                        to[n] = column + n < width ? from[n * b_across] : 0;
            }

        for (int64_t k = 0; k < depth; k += BLOCK)
            for (int64_t left = 0; left < width; left += BLOCK) {
                int64_t right = smaller(left + BLOCK, width);
                /* A thread gets the same rows each time, so it need not wait for the others. */
#pragma omp for schedule(static) nowait
                for (int64_t row = 0; row < height; row += ROWS) {
                    int64_t count = smaller(ROWS, height - row), deep = smaller(BLOCK, depth - k);
                    Rows rows = {a + row * a_down + k * a_across, a_down, a_across};
                    for (int64_t column = left; column < right; column += PANEL) {
                        const float *panel = panels + column * depth + k * PANEL;
                        float *to = sums + row * width + column;
                        if (column + PANEL <= width) {
                            add_product(count, to, width, rows, panel, deep);
                            continue;
                        }
                        float tile[ROWS * PANEL] = {0}; /* the last panel is only partly used */
                        add_product(count, tile, PANEL, rows, panel, deep);
                        for (int64_t r = 0; r < count; r++)
                            for (int64_t n = 0; n < width - column; n++)
                                to[r * width + n] += tile[r * PANEL + n];
                    }
                }
            }
    }
}
