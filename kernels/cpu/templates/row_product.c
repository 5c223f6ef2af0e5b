
// A matrix product, a row at a time, with both operands where they lie. For very few rows, as in a
// decoder's attention, to pack B would take longer than to multiply it.

enum {
  LANES = $lanes,
  VECTORS = $vectors,
  PANEL = VECTORS * LANES,
  DOTS = 4,  // So many dot products at once do not wait for their own sums.
};

#define BATCH_ROWS ($batch_rows)
#define DEPTH ($depth)
#define A_STEP ($a_step)  // Each step is along the depth.
#define B_STEP ($b_step)
#define B_COLUMN_STRIDE ($b_column_stride)

typedef float Sums __attribute__((vector_size(LANES * sizeof(float)), aligned(1)));
$lane_sum
// Where B's rows are dense, each is scaled and added to the sums.
INLINE void add_rows(const Operands *o, const float *a, const float *b, long count, float *restrict results) {
  if (count == PANEL) {
    Sums sums[VECTORS] = {0};
    for (long k = 0; k < DEPTH; k++)
      UNROLLED for (int v = 0; v < VECTORS; v++) sums[v] += a[k * A_STEP] * ((const Sums *)(b + k * B_STEP))[v];
    UNROLLED for (int v = 0; v < VECTORS; v++) ((Sums *)results)[v] = sums[v];
    return;
  }
  for (long j = 0; j < count; j++) results[j] = 0;
  for (long k = 0; k < DEPTH; k++)
    VECTORISED for (long j = 0; j < count; j++) results[j] += a[k * A_STEP] * b[k * B_STEP + j];
}

// Where B's columns are dense, each result is a dot product.
INLINE void dot_columns(const Operands *o, const int count, const float *a, const float *b, float *restrict results) {
  Sums sums[DOTS] = {0};
  for (long k = 0; k + LANES <= DEPTH; k += LANES)
    UNROLLED for (int j = 0; j < count; j++)
      sums[j] += *(const Sums *)(a + k) * *(const Sums *)(b + j * B_COLUMN_STRIDE + k);
  UNROLLED for (int j = 0; j < count; j++) {
    float total = sum_of_lanes(sums[j]);
    for (long k = DEPTH - DEPTH % LANES; k < DEPTH; k++) total += a[k] * b[j * B_COLUMN_STRIDE + k];
    results[j] = total;
  }
}

int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  float results[PANEL];
  for (long start = first_row, stop; start < last_row; start = stop) {
    const long batch = start / BATCH_ROWS;
    stop = least(last_row, (batch + 1) * BATCH_ROWS);
    for (long column = first_column; column < last_column; column += PANEL)
      for (long row = start; row < stop; row++) {
        const long count = least(PANEL, last_column - column);
        const float *a = $a_row, *b = $b_batch + column * B_COLUMN_STRIDE;
        if ($adds_rows) {
          add_rows(o, a, b, count, results);
        } else {
          long j = 0;
          for (; j + DOTS <= count; j += DOTS) dot_columns(o, DOTS, a, b + j * B_COLUMN_STRIDE, results + j);
          for (; j < count; j++) dot_columns(o, 1, a, b + j * B_COLUMN_STRIDE, results + j);
        }
        VECTORISED for (long j = 0; j < count; j++) finish(o, row, column + j, results[j]);
      }
  }
  return 0;
}
