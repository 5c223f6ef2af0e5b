
// A product with very few columns. Rows of A and columns of B both lie along the depth, padded with
// zeros to whole vectors, and the lanes of each sum are added at the end.

enum {
  LANES = $lanes,
  TILE_ROWS = $tile_rows,
  COLUMNS = $columns,
  DEPTH = $depth,
  PADDED_DEPTH = (DEPTH + LANES - 1) / LANES * LANES,
  A_STRIDE = $a_stride,
  LINES = $lines,  // A row of A is in so many dense pieces.
  LINE = PADDED_DEPTH / LINES,
};

#define BATCHES ($batches)  // Each has a B of its own.
#define BATCH_ROWS ($batch_rows)

typedef float Sums __attribute__((vector_size(LANES * sizeof(float)), aligned(1)));
$lane_sum
INLINE void gather_row(const Operands *o, long row, float *restrict line) {
$gather_row
  for (long k = DEPTH; k < PADDED_DEPTH; k++) line[k] = 0;
}

void PACK(const void *weights, float *packed) {
  const Operands *o = 0;
  const $b_source_type *b = weights;
  for (long batch = 0; batch < BATCHES; batch++)
    for (long column = 0; column < COLUMNS; column++)
      for (long k = 0; k < PADDED_DEPTH; k++) *packed++ = k < DEPTH ? $b_element : 0;
}

typedef struct { const float *at; long line_stride; } Row;

INLINE Row row_of(const Operands *o, long row, float *room) {
  if ($stays) return (Row){(const float *)($a_row), $line_stride};
  gather_row(o, row, room);
  return (Row){room, LINE};
}

INLINE void multiply(const Row *rows, const float *b, float results[TILE_ROWS][COLUMNS]) {
  Sums sums[TILE_ROWS][COLUMNS] = {0};
  for (long line = 0; line < LINES; line++, b += LINE)
    for (long k = 0; k < LINE; k += LANES)
      UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
        const Sums a = *(const Sums *)(rows[r].at + line * rows[r].line_stride + k);
        UNROLLED for (int j = 0; j < COLUMNS; j++) sums[r][j] += a * *(const Sums *)(b + j * PADDED_DEPTH + k);
      }
  UNROLLED for (int r = 0; r < TILE_ROWS; r++)
    UNROLLED for (int j = 0; j < COLUMNS; j++) results[r][j] = sum_of_lanes(sums[r][j]);
}

int STAGE(void *const *addresses, const void *blocks, float *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  for (long row = first_row, count; row < last_row; row += count) {
    const long batch = row / BATCH_ROWS;
    count = least(least(last_row, (batch + 1) * BATCH_ROWS) - row, TILE_ROWS);
    Row rows[TILE_ROWS];
    for (long r = 0; r < TILE_ROWS; r++) rows[r] = r < count ? row_of(o, row + r, scratch + r * A_STRIDE) : rows[0];
    float results[TILE_ROWS][COLUMNS];
    multiply(rows, (const float *)$b + $b_number * COLUMNS * PADDED_DEPTH, results);
    for (long r = 0; r < count; r++)
      for (long j = 0; j < COLUMNS; j++) finish(o, row + r, j, results[r][j]);
  }
  return 0;
}
