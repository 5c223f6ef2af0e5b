#define STAGE stage_7bd12b1b4ba3fab0fd6d4323
#define PACK stage_7bd12b1b4ba3fab0fd6d4323_pack
typedef struct {
  const int8_t *x0;
  int8_t *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 64, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i1 = row;
      VECTORISED for (long i3 = first; i3 < last; i3++) {
        const int8_t v0 = o->x0[i1 + i3 * 48];
        const int8_t v1 = v0;
        o->result[i1 * 196 + i3] = v1;
      }
    }
  }
  return is_faulty;
}
