
// Element-wise steps, some of whose operands are dense along the rows rather than the columns.
// A tile of each such operand is transposed first, so that every cache line is read whole.

enum { TILE_ROWS = $tile_rows, TILE_COLUMNS = $tile_columns };

#define DENSE_ROWS ($dense_rows)

int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
$tiles
  for (long top = first_row, bottom; top < last_row; top = bottom) {
    bottom = least(least(top + TILE_ROWS, last_row), (top / DENSE_ROWS + 1) * DENSE_ROWS);
    for (long first = first_column, last; first < last_column; first = last) {
      last = least(first + TILE_COLUMNS, last_column);
$turning
      for (long row = top; row < bottom; row++) {
$row
      }
    }
  }
  return 0;
}
