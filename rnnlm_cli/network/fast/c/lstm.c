/* One LSTM layer over all time steps, forward and backward. lstm.py prepares the arrays.
 *
 * The equations are those of network/cells.py. Each thread takes some rows of the batch through
 * all time steps, so the threads never wait for each other. No result depends on their number.
 */

#include <string.h>

#include "vectors.h"

int64_t panel_width(int64_t threads) { return PANEL; }

void lstm_forward(
    int64_t threads, int64_t steps, int64_t batch, int64_t hidden,
    const float *u,    /* U, turned, in panels: [4 × hidden / PANEL, hidden, PANEL] */
    float *gates,      /* [steps, batch, 4, hidden]: W x + b, which becomes the gates' values */
    float *h, float *c /* [steps + 1, batch, hidden], filled in from the first */
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        int64_t first = batch * thread / threads, rows = batch * (thread + 1) / threads - first;
        for (int64_t start = first; start < steps * batch; start += batch) {
            for (int64_t column = 0; column < 4 * hidden; column += PANEL) {
                float *sums = gates + start * 4 * hidden + column;
                Rows last_h = {h + start * hidden, hidden, 1};
                add_product(rows, sums, 4 * hidden, last_h, u + column * hidden, hidden);
            }
            for (int64_t now = start, next = now + batch; now < start + rows; now++, next++)
                for (int64_t unit = 0; unit < hidden; unit += LANES) {
                    float *z = gates + now * 4 * hidden + unit;
                    Vector write = AT(z) = sigmoid(AT(z));
                    Vector keep = AT(z + hidden) = sigmoid(AT(z + hidden));
                    Vector proposal = AT(z + 2 * hidden) = hyperbolic_tangent(AT(z + 2 * hidden));
                    Vector read = AT(z + 3 * hidden) = sigmoid(AT(z + 3 * hidden));
                    Vector cell = keep * AT(c + now * hidden + unit) + write * proposal;
                    AT(c + next * hidden + unit) = cell;
                    AT(h + next * hidden + unit) = read * hyperbolic_tangent(cell);
                }
        }
    }
}

/* A name that starts with d_ is the gradient of the loss for that value. */
void lstm_backward(
    int64_t threads, int64_t steps, int64_t batch, int64_t hidden, int64_t padded,
    const float *u, /* U, with zeros after each row, in panels: [padded / PANEL, 4 × hidden, PANEL] */
    const float *c, const float *gates, /* from the forward pass */
    const float *d_output,              /* [steps, batch, hidden] */
    float *d_h, /* [batch, padded]: zeros, which become the first h's */
    float *d_c, /* [batch, hidden]: the last c's, which becomes the first c's */
    float *d_z  /* [steps, batch, 4, hidden]: before the gates' functions; filled in */
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        int64_t first = batch * thread / threads, rows = batch * (thread + 1) / threads - first;
        for (int64_t t = steps - 1; t >= 0; t--) {
            for (int64_t row = first; row < first + rows; row++)
                for (int64_t unit = 0; unit < hidden; unit += LANES) {
                    int64_t now = t * batch + row, next = now + batch;
                    const float *kept = gates + now * 4 * hidden + unit;
                    Vector write = AT(kept), keep = AT(kept + hidden);
                    Vector proposal = AT(kept + 2 * hidden), read = AT(kept + 3 * hidden);
                    Vector squashed = hyperbolic_tangent(AT(c + next * hidden + unit));
                    Vector d_out = AT(d_output + now * hidden + unit) + AT(d_h + row * padded + unit);
                    Vector d_cell = AT(d_c + row * hidden + unit);
                    d_cell += d_out * read * (1.0f - squashed * squashed);

                    float *d = d_z + now * 4 * hidden + unit;
                    AT(d) = d_cell * proposal * write * (1.0f - write);
                    AT(d + hidden) = d_cell * AT(c + now * hidden + unit) * keep * (1.0f - keep);
                    AT(d + 2 * hidden) = d_cell * write * (1.0f - proposal * proposal);
                    AT(d + 3 * hidden) = d_out * squashed * read * (1.0f - read);
                    AT(d_c + row * hidden + unit) = d_cell * keep;
                }

            float *sums = d_h + first * padded;
            Rows d_rows = {d_z + (t * batch + first) * 4 * hidden, 4 * hidden, 1};
            memset(sums, 0, rows * padded * sizeof(float));
            for (int64_t column = 0; column < padded; column += PANEL)
                add_product(rows, sums + column, padded, d_rows, u + column * 4 * hidden, 4 * hidden);
        }
    }
}
