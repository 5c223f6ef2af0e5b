#define STAGE stage_81652a37b48b385825b6553b
#define PACK stage_81652a37b48b385825b6553b_pack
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
    last = least(first + 1024, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row;
      float total1[1024];
      for (long i2 = first; i2 < last; i2++) {
        total1[i2 - first] = -__builtin_inff();
      }
      for (long i1 = 0; i1 < 20; i1++) {
        VECTORISED for (long i2 = 0; i2 < 33; i2++) {
          const float v0 = o->x0[i0 * 660 + i1 * 33 + i2];
          total1[i2 - first] = total1[i2 - first] < v0 ? v0 : total1[i2 - first];
        }
      }
      VECTORISED for (long i2 = 0; i2 < 33; i2++) {
        const float v1 = (float)(total1[i2 - first]);
        o->result[i0 * 33 + i2] = v1;
      }
    }
  }
  return is_faulty;
}
