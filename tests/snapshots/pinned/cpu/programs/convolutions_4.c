#define STAGE stage_40a646edadff58e63e9d0eab
#define PACK stage_40a646edadff58e63e9d0eab_pack
typedef struct {
  const float *x0;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 28, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row / 2;
      const long i1 = row % 2;
      if (1 <= i1 && i1 < 2) {
        VECTORISED for (long i2 = 0; i2 < 28; i2++) {
          const float v1 = 0.0f;
          o->result[i0 * 56 + i1 * 28 + i2] = v1;
        }
      }
      if (0 <= i1 && i1 < 1) {
        VECTORISED for (long i2 = 0; i2 < 28; i2++) {
          const float v1 = o->x0[i0 * 28 + i2];
          o->result[i0 * 56 + i1 * 28 + i2] = v1;
        }
      }
    }
  }
  return is_faulty;
}
