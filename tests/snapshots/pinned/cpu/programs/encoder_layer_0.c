#define STAGE stage_9100faa8ecc1eac3d50d8945
#define PACK stage_9100faa8ecc1eac3d50d8945_pack
typedef struct {
  const float *x0;
  const int64_t *x1;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1], addresses[2]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 96, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row;
      const long given = o->x1[i0];
      const long picked = given < 0 ? given + 100 : given;
      const int is_outside = (uint64_t)picked >= 100;
      is_faulty |= is_outside;
      const long found = (is_outside ? 0 : picked) * 96;
      VECTORISED for (long i1 = first; i1 < last; i1++) {
        const float v2 = o->x0[i1 + found];
        o->result[i0 * 96 + i1] = v2;
      }
    }
  }
  return is_faulty;
}
