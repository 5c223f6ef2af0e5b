#define STAGE stage_62b67fac185cd8922e67bc97
#define PACK stage_62b67fac185cd8922e67bc97_pack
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
    last = least(first + 2, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row;
      VECTORISED for (long i1 = most(first, 1); i1 < least(last, 2); i1++) {
        const float v1 = 0.0f;
        o->result[i0 * 2 + i1] = v1;
      }
      VECTORISED for (long i1 = most(first, 0); i1 < least(last, 1); i1++) {
        const float v1 = o->x0[i0];
        o->result[i0 * 2 + i1] = v1;
      }
    }
  }
  return is_faulty;
}
