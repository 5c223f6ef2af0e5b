#define STAGE stage_5fcf39ee8f47e7021278004d
#define PACK stage_5fcf39ee8f47e7021278004d_pack
typedef struct {
  const float *x0;
  const float *x1;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1], addresses[2]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 33, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row / 36;
      const long i1 = row % 36;
      if (0 <= i1 && i1 < 20) {
        VECTORISED for (long i2 = 0; i2 < 33; i2++) {
          const float v2 = o->x0[i0 * 660 + i1 * 33 + i2];
          o->result[i0 * 1188 + i1 * 33 + i2] = v2;
        }
      }
      if (20 <= i1 && i1 < 36) {
        VECTORISED for (long i2 = 0; i2 < 33; i2++) {
          const float v2 = o->x1[i0 * 528 + i1 * 33 + i2 - 660];
          o->result[i0 * 1188 + i1 * 33 + i2] = v2;
        }
      }
    }
  }
  return is_faulty;
}
