/* One LSTM layer over all time steps, forward and backward. lstm.py prepares the arrays.
 *
 * The equations are those of network/cells.py. Each thread takes some rows of the batch through
 * all time steps, so the threads never wait for each other. No result depends on their number.
 */

#include <string.h>

#include "vectors.h"

int64_t lanes(int64_t threads) { return LANES; }

void lstm_forward(
    int64_t threads, int64_t steps, int64_t batch, int64_t hidden, int64_t joined_width,
    const float *panels, /* [hidden / LANES, joined_width, 4, LANES] */
    const float *bias,   /* [4, hidden] */
    const float *x,      /* [steps, batch, joined_width - hidden] */
    float *h, float *c,  /* [steps + 1, batch, hidden], filled in from the first */
    float *joined,       /* [steps, batch, joined_width]: the last h, then x; filled in */
    float *gates         /* [steps, batch, 4, hidden], filled in */
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        int64_t first = batch * thread / threads, end = batch * (thread + 1) / threads;
        for (int64_t t = 0; t < steps; t++) {
            int64_t stop = t * batch + end;
            for (int64_t now = t * batch + first; now < stop; now++) {
                int64_t inputs = joined_width - hidden;
                float *row = joined + now * joined_width;
                memcpy(row, h + now * hidden, hidden * sizeof(float));
                memcpy(row + hidden, x + now * inputs, inputs * sizeof(float));
            }
            for (int64_t unit = 0; unit < hidden; unit += LANES)
                for (int64_t tile = t * batch + first; tile < stop; tile += ROWS) {
                    Vector z[ROWS][4];
                    for (int row = 0; row < ROWS; row++)
                        for (int gate = 0; gate < 4; gate++)
                            z[row][gate] = AT(bias + gate * hidden + unit);
                    const float *panel = panels + 4 * unit * joined_width;
                    const float *rows = joined + tile * joined_width;
                    int count = multiply_tile(z, stop - tile, rows, panel, joined_width);

                    for (int row = 0; row < count; row++) {
                        int64_t now = tile + row, next = now + batch;
                        float *kept = gates + now * 4 * hidden + unit;
                        Vector write = AT(kept) = sigmoid(z[row][0]);
                        Vector keep = AT(kept + hidden) = sigmoid(z[row][1]);
                        Vector proposal = AT(kept + 2 * hidden) = hyperbolic_tangent(z[row][2]);
                        Vector read = AT(kept + 3 * hidden) = sigmoid(z[row][3]);
                        Vector cell = keep * AT(c + now * hidden + unit) + write * proposal;
                        AT(c + next * hidden + unit) = cell;
                        AT(h + next * hidden + unit) = read * hyperbolic_tangent(cell);
                    }
                }
        }
    }
}

/* A name that starts with d_ is the gradient of the loss for that value. */
void lstm_backward(
    int64_t threads, int64_t steps, int64_t batch, int64_t hidden, int64_t padded_width,
    const float *panels, /* [padded_width / PANEL, 4 × hidden, PANEL] */
    const float *c, const float *gates, /* from the forward pass */
    const float *d_output, /* [steps, batch, hidden] */
    float *d_joined,       /* [steps + 1, batch, padded_width], filled in from the last */
    float *d_c,            /* [batch, hidden]: the last c's, which becomes the first c's */
    float *d_z             /* [steps, batch, 4, hidden]: before the gates' functions; filled in */
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        int64_t first = batch * thread / threads, end = batch * (thread + 1) / threads;
        for (int64_t t = steps - 1; t >= 0; t--) {
            for (int64_t row = first; row < end; row++)
                for (int64_t unit = 0; unit < hidden; unit += LANES) {
                    int64_t now = t * batch + row, next = now + batch;
                    const float *kept = gates + now * 4 * hidden + unit;
                    Vector write = AT(kept), keep = AT(kept + hidden);
                    Vector proposal = AT(kept + 2 * hidden), read = AT(kept + 3 * hidden);
                    Vector squashed = hyperbolic_tangent(AT(c + next * hidden + unit));
                    Vector d_h = AT(d_output + now * hidden + unit);
                    d_h += AT(d_joined + next * padded_width + unit);
                    Vector d_cell = AT(d_c + row * hidden + unit);
                    d_cell += d_h * read * (1.0f - squashed * squashed);

                    float *d = d_z + now * 4 * hidden + unit;
                    AT(d) = d_cell * proposal * write * (1.0f - write);
                    AT(d + hidden) = d_cell * AT(c + now * hidden + unit) * keep * (1.0f - keep);
                    AT(d + 2 * hidden) = d_cell * write * (1.0f - proposal * proposal);
                    AT(d + 3 * hidden) = d_h * squashed * read * (1.0f - read);
                    AT(d_c + row * hidden + unit) = d_cell * keep;
                }

            int64_t stop = t * batch + end;
            for (int64_t column = 0; column < padded_width; column += PANEL)
                for (int64_t tile = t * batch + first; tile < stop; tile += ROWS) {
                    Vector sums[ROWS][4] = {0};
                    const float *panel = panels + column * 4 * hidden;
                    const float *rows = d_z + tile * 4 * hidden;
                    int count = multiply_tile(sums, stop - tile, rows, panel, 4 * hidden);
                    for (int row = 0; row < count; row++)
                        for (int v = 0; v < 4; v++)
                            AT(d_joined + (tile + row) * padded_width + column + v * LANES) =
                                sums[row][v];
                }
        }
    }
}
