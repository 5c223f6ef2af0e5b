#define STAGE stage_9f82d22b64178c5100515654
#define PACK stage_9f82d22b64178c5100515654_pack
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
      const long i3 = row;
      VECTORISED for (long i1 = 0; i1 < 32; i1++) {
        const int8_t v0 = o->x0[i3 + i1 * 196];
        const int8_t v1 = v0;
        o->result[i3 * 32 + i1] = v1;
      }
    }
  }
  return is_faulty;
}
