#define STAGE stage_140f1ded3812707bc2a432dd
#define PACK stage_140f1ded3812707bc2a432dd_pack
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
    last = least(first + 528, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row;
      VECTORISED for (long i2 = first; i2 < last; i2++) {
        const float v1 = o->x0[i0 * 660 + i2 + 33];
        o->result[i0 * 528 + i2] = v1;
      }
    }
  }
  return is_faulty;
}
