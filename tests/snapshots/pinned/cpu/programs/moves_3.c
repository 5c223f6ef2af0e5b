#define STAGE stage_6bb315add54f691c441624b5
#define PACK stage_6bb315add54f691c441624b5_pack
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
    last = least(first + 37, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i0 = row / 22;
      const long i1 = row % 22;
      if (0 <= i1 && i1 < 1) {
        VECTORISED for (long i2 = 0; i2 < 37; i2++) {
          const float v1 = 0.0f;
          o->result[i0 * 814 + i1 * 37 + i2] = v1;
        }
      }
      if (21 <= i1 && i1 < 22) {
        VECTORISED for (long i2 = 0; i2 < 37; i2++) {
          const float v1 = 0.0f;
          o->result[i0 * 814 + i1 * 37 + i2] = v1;
        }
      }
      if (1 <= i1 && i1 < 21) {
        VECTORISED for (long i2 = most(first, 0); i2 < least(last, 2); i2++) {
          const float v1 = 0.0f;
          o->result[i0 * 814 + i1 * 37 + i2] = v1;
        }
      }
      if (1 <= i1 && i1 < 21) {
        VECTORISED for (long i2 = most(first, 35); i2 < least(last, 37); i2++) {
          const float v1 = 0.0f;
          o->result[i0 * 814 + i1 * 37 + i2] = v1;
        }
      }
      if (1 <= i1 && i1 < 21) {
        VECTORISED for (long i2 = most(first, 2); i2 < least(last, 35); i2++) {
          const float v1 = o->x0[i0 * 660 + i1 * 33 + i2 - 35];
          o->result[i0 * 814 + i1 * 37 + i2] = v1;
        }
      }
    }
  }
  return is_faulty;
}
