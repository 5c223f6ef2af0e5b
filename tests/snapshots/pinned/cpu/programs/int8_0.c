#define STAGE stage_612309718f851ce3e15de2f7
#define PACK stage_612309718f851ce3e15de2f7_pack
typedef struct {
  const float *x0;
  float x1;
  int8_t x2;
  int8_t *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], *(const float *)addresses[1], *(const int8_t *)addresses[2], addresses[3]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 6272, last_column);
    for (long row = first_row; row < last_row; row++) {
      VECTORISED for (long i3 = first; i3 < last; i3++) {
        const float v0 = o->x0[i3];
        const float v1 = o->x1;
        const int8_t v2 = o->x2;
        const int8_t v3 = (int8_t)(saturated(__builtin_rintf((float)v0 / (float)v1) + (float)v2, -128.f, 127.f));
        o->result[i3] = v3;
      }
    }
  }
  return is_faulty;
}
