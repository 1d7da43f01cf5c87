/* The denominators of the exact softmax, without ever storing the logits. */

#include "vectors.h"

/* Words whose terms are added up apart. Added one by one to a large sum, small terms get lost. */
#define BLOCK 120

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
            int64_t count = words - block < BLOCK ? words - block : BLOCK;
            float logits[BLOCK * PANEL] = {0};
            const float *panel = panels + p * width * PANEL;
            add_product(count, logits, PANEL, (Rows){weights + block * width, width, 1}, panel, width);
            for (int64_t token = 0; token < PANEL; token += LANES) {
                Vector sum = {0}, shift = AT(shifts + p * PANEL + token);
                for (int64_t row = 0; row < count; row++)
                    sum += exponential(AT(logits + row * PANEL + token) + bias[block + row] - shift);
                AT(totals + p * PANEL + token) += sum;
            }
        }
}
