#define STAGE stage_61ce529a6e0dba7e7d61fcad
#define PACK stage_61ce529a6e0dba7e7d61fcad_pack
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
      float *restrict kept3 = (void *)(scratch + 0);
      float total1 = -__builtin_inff();
      _Pragma("omp simd reduction(max:total1)") for (long i1 = 0; i1 < 10; i1++) {
        const float v0 = o->x0[i1];
        total1 = total1 < v0 ? v0 : total1;
      }
      float total4 = 0.0f;
      _Pragma("omp simd reduction(+:total4)") for (long i1 = 0; i1 < 10; i1++) {
        const float v0 = o->x0[i1];
        const float v1 = (float)total1;
        const float v2 = (float)(v0 - v1);
        const float v3 = (float)(quick_exp(v2));
        kept3[i1] = v3;
        total4 = total4 + v3;
      }
      VECTORISED for (long i1 = 0; i1 < 10; i1++) {
        const float v3 = kept3[i1];
        const float v4 = (float)total4;
        const float v5 = (float)(v3 * (1 / v4));
        o->result[i1] = v5;
      }
    }
  }
  return is_faulty;
}
