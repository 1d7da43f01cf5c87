/* The lookup rows of n-grams. The plain twin is `keys_of` and `rows_of` in network/lookup.py. */

#include <stdint.h>

#define TOGETHER 32 /* searches. While one waits for the memory, the others go on */

/* Replaces each key by its place among the `listed` ones, which are sorted, or else by 0. */
static void search(int64_t *keys, int64_t count, const int64_t *listed, int64_t listed_count) {
    int64_t low[TOGETHER] = {0};
    for (int64_t left = listed_count; left > 1; left -= left / 2)
        for (int64_t i = 0; i < count; i++)
            low[i] += (listed[low[i] + left / 2] <= keys[i]) * (left / 2);
    for (int64_t i = 0; i < count; i++) keys[i] = listed[low[i]] == keys[i] ? low[i] : 0;
}

void find_rows(
    int64_t threads, int64_t steps, int64_t batch, int64_t order, int64_t listed_count,
    const int64_t *ids,    /* [order - 1 + steps, batch], oldest first */
    const int64_t *places, /* [order] */
    const int64_t *listed, /* [listed_count] keys */
    int64_t *rows          /* [steps, batch, order], filled in */
) {
    for (int64_t input = 0; input < steps * batch; input++) {
        int64_t key = 0;
        for (int64_t n = 0; n < order; n++) {
            int64_t digit = ids[input + (order - 1 - n) * batch] + 1;
            key += digit * places[n];
            rows[input * order + n] = digit ? key : 0;
        }
    }
    int64_t count = steps * batch * order;
#pragma omp parallel for num_threads(threads)
    for (int64_t first = 0; first < count; first += TOGETHER) {
        int64_t left = count - first;
        search(rows + first, left < TOGETHER ? left : TOGETHER, listed, listed_count);
    }
}
