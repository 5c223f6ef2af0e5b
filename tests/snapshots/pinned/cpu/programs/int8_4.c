#define STAGE stage_68afd9cba9e73cd3b97b6046
#define PACK stage_68afd9cba9e73cd3b97b6046_pack
typedef struct {
  const int8_t *x0;
  float x1;
  int8_t x2;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], *(const float *)addresses[1], *(const int8_t *)addresses[2], addresses[3]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 9408, last_column);
    for (long row = first_row; row < last_row; row++) {
      VECTORISED for (long i3 = first; i3 < last; i3++) {
        const int8_t v0 = o->x0[i3];
        const float v1 = o->x1;
        const int8_t v2 = o->x2;
        const float v3 = ((float)v0 - (float)v2) * (float)v1;
        o->result[i3] = v3;
      }
    }
  }
  return is_faulty;
}
