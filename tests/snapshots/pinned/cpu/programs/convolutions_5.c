#define STAGE stage_5dca77b28c760a4cca1d12cb
#define PACK stage_5dca77b28c760a4cca1d12cb_pack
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
    last = least(first + 50176, last_column);
    for (long row = first_row; row < last_row; row++) {
      VECTORISED for (long i3 = first; i3 < last; i3++) {
        const float v1 = o->x0[i3];
        o->result[i3] = v1;
      }
    }
  }
  return is_faulty;
}
