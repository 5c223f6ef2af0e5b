#define STAGE stage_e6aec10fb4c626e095487974
#define PACK stage_e6aec10fb4c626e095487974_pack
typedef struct {
  const float *x0;
  float x1;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], *(const float *)addresses[1], addresses[2]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 1024, last_column);
    for (long row = first_row; row < last_row; row++) {
      float total2[1024];
      for (long i1 = first; i1 < last; i1++) {
        total2[i1 - first] = 0.0f;
      }
      for (long i3 = 0; i3 < 64; i3++) {
        VECTORISED for (long i1 = 0; i1 < 16; i1++) {
          const float v0 = o->x0[i3 * 16 + i1];
          total2[i1 - first] = total2[i1 - first] + v0;
        }
      }
      VECTORISED for (long i1 = 0; i1 < 16; i1++) {
        const float v1 = o->x1;
        const float v2 = (float)(total2[i1 - first]);
        const float v3 = (float)(v2 / v1);
        o->result[i1] = v3;
      }
    }
  }
  return is_faulty;
}
