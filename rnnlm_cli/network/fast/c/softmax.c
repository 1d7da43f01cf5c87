/* The denominators of the exact softmax, without ever storing the logits. */

#include "vectors.h"

/* Words whose terms are added up apart. Added one by one to a large sum, small terms get lost. */
#define BLOCK 128

/* For each token, the sum over the vocabulary of exp(weight · h + bias − shift). */
void summed_exponentials(
    int64_t threads, int64_t panel_count, int64_t words, int64_t width,
    const float *panels,  /* [panel_count, width, PANEL]: the h of PANEL tokens each */
    const float *weights, /* [words, width] */
    const float *bias,    /* [words] */
    const float *shifts,  /* [panel_count, PANEL] */
    float *totals         /* [panel_count, PANEL], which is added to */
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t p = 0; p < panel_count; p++)
        for (int64_t block = 0; block < words; block += BLOCK) {
            Vector sums[4] = {0};
            for (int64_t word = block; word < block + BLOCK && word < words; word += ROWS) {
                Vector logits[ROWS][4] = {0};
                const float *rows = weights + word * width, *panel = panels + p * width * PANEL;
                int count = multiply_tile(logits, words - word, rows, panel, width);
                for (int row = 0; row < count; row++)
                    for (int v = 0; v < 4; v++) {
                        Vector shift = AT(shifts + p * PANEL + v * LANES);
                        sums[v] += exponential(logits[row][v] + bias[word + row] - shift);
                    }
            }
            for (int v = 0; v < 4; v++) AT(totals + p * PANEL + v * LANES) += sums[v];
        }
}
