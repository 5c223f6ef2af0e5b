#define STAGE stage_c5599f37609f80857b1bad1b
#define PACK stage_c5599f37609f80857b1bad1b_pack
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
    last = least(first + 16, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i1 = row / 56;
      const long i2 = row / 28 % 2;
      const long i3 = row % 28;
      VECTORISED for (long i6 = 0; i6 < 16; i6++) {
        const float v1 = o->x0[i1 * 896 + i2 * 16 + i3 * 32 + i6];
        o->result[i1 * 896 + i2 * 448 + i3 * 16 + i6] = v1;
      }
    }
  }
  return is_faulty;
}
