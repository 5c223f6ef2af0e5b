
// Element-wise steps, moves and reductions, as plain loops. It gives 1 if an index was out of range.
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;$tables
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + $chunk, last_column);
    for (long row = first_row; row < last_row; row++) {
$row
    }
  }
  return is_faulty;
}
