/* Arithmetic on several floats at once, in a form that GCC and Clang know on every processor. */

#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

/* These may stand at any address in an array of floats. */
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define AT(address) (*(Vector *)(address))
#define INLINE static inline __attribute__((always_inline))

/* A comparison sets all bits of the lanes in which it holds. */
INLINE Vector where(Bits condition, float value, Vector otherwise) {
    Vector values = value - (Vector){0};
    return (Vector)(((Bits)values & condition) | ((Bits)otherwise & ~condition));
}

/* e^x = 2^n e^r, with n whole and r small. The relative error is under 3e-7. NaN stays NaN. */
INLINE Vector exponential(Vector x) {
    x = where(x > 80.0f, 80.0f, where(x < -80.0f, -80.0f, x));
    const float rounder = 12582912.0f; /* 1.5 × 2^23: adding it leaves n in the lowest bits */
    Vector shifted = x * 1.44269504f + rounder;
    Vector n = shifted - rounder;
    Vector r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2, in two parts */
    Vector series = r * (1.0f / 720) + 1.0f / 120;
    series = ((((series * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f) * r + 1.0f;
    return series * (Vector)((((Bits)shifted + 127) & 255) << 23);
}

INLINE Vector sigmoid(Vector x) { return 1.0f / (1.0f + exponential(-x)); }

INLINE Vector hyperbolic_tangent(Vector x) { return 2.0f * sigmoid(2.0f * x) - 1.0f; }

/* A tile of a matrix product is up to ROWS rows by two vectors. Its sums stay in registers. */
#define ROWS 6
#define PANEL (2 * LANES)

/* Rows of a matrix: where they begin, and the floats from one row, and one column, to the next. */
typedef struct {
    const float *first;
    int64_t down, across;
} Rows;

/* [count, PANEL] sums += [count, depth] rows times a [depth, PANEL] panel.
 * One row of the sums begins `stride` floats after the last. */
INLINE void add_tile(
    int count, float *sums, int64_t stride, Rows rows, const float *panel, int64_t depth
) {
    Vector left[ROWS] = {0}, right[ROWS] = {0};
    for (int64_t k = 0; k < depth; k++)
        for (int row = 0; row < count; row++) {
            float value = rows.first[row * rows.down + k * rows.across];
            left[row] += value * AT(panel + k * PANEL);
            right[row] += value * AT(panel + k * PANEL + LANES);
        }
    for (int row = 0; row < count; row++) {
        AT(sums + row * stride) += left[row];
        AT(sums + row * stride + LANES) += right[row];
    }
}

/* The same for any number of rows. */
static inline void add_product(
    int64_t count, float *sums, int64_t stride, Rows rows, const float *panel, int64_t depth
) {
    while (count) {
        /* Two tiles of 4 rows are quicker than one of 6 and one of 2. */
        int64_t taken = count <= ROWS ? count : count < 2 * ROWS ? count / 2 : ROWS;
        switch (taken) { /* with a constant in each call, the compiler can unroll its loops */
            case 1: add_tile(1, sums, stride, rows, panel, depth); break;
            case 2: add_tile(2, sums, stride, rows, panel, depth); break;
            case 3: add_tile(3, sums, stride, rows, panel, depth); break;
            case 4: add_tile(4, sums, stride, rows, panel, depth); break;
            case 5: add_tile(5, sums, stride, rows, panel, depth); break;
            default: add_tile(6, sums, stride, rows, panel, depth);
        }
        count -= taken, sums += taken * stride, rows.first += taken * rows.down;
    }
}
