#define STAGE stage_741783e4dc832b0b5bb2797d
#define PACK stage_741783e4dc832b0b5bb2797d_pack
typedef struct {
  const float *x0;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1]};
}
typedef uint32_t Element __attribute__((aligned(1)));
typedef uint32_t Four __attribute__((vector_size(16), aligned(1)));
INLINE void transpose_four(Element *to, long to_stride, const Element *from, long from_stride) {
  Four given[4], pairs[4];
  UNROLLED for (int i = 0; i < 4; i++) given[i] = *(const Four *)(from + i * from_stride);
  UNROLLED for (int i = 0; i < 2; i++) {
    pairs[i] = __builtin_shufflevector(given[i], given[i + 2], 0, 4, 1, 5);
    pairs[i + 2] = __builtin_shufflevector(given[i], given[i + 2], 2, 6, 3, 7);
  }
  UNROLLED for (int i = 0; i < 4; i += 2) {
    *(Four *)(to + i * to_stride) = __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 4, 1, 5);
    *(Four *)(to + (i + 1) * to_stride) = __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 6, 3, 7);
  }
}
INLINE void transpose(void *restrict target, long to_stride, const void *restrict source, long from_stride,
                      long lines, long length) {
  Element *to = target;
  const Element *from = source;
  const long whole_lines = lines & ~3L, whole_length = length & ~3L;
  for (long i = 0; i < whole_lines; i += 4)
    for (long j = 0; j < whole_length; j += 4)
      transpose_four(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
  for (long i = whole_length < length ? 0 : whole_lines; i < lines; i++)
    for (long j = i < whole_lines ? whole_length : 0; j < length; j++) to[j * to_stride + i] = from[i * from_stride + j];
}
enum { TILE_ROWS = 32, TILE_COLUMNS = 64 };
#define DENSE_ROWS (64)
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  float tile0[TILE_ROWS][TILE_COLUMNS];
  for (long top = first_row, bottom; top < last_row; top = bottom) {
    bottom = least(least(top + TILE_ROWS, last_row), (top / DENSE_ROWS + 1) * DENSE_ROWS);
    for (long first = first_column, last; first < last_column; first = last) {
      last = least(first + TILE_COLUMNS, last_column);
      {
        const long i0 = top / 64;
        const long i1 = top % 64;
        const long i3 = first;
        transpose(tile0, TILE_COLUMNS, o->x0 + i0 * 50176 + i1 + i3 * 64, 64, last - first, bottom - top);
      }
      for (long row = top; row < bottom; row++) {
        const long i0 = row / 64;
        const long i1 = row % 64;
        VECTORISED for (long i3 = first; i3 < last; i3++) {
          const float v0 = tile0[row - top][i3 - first];
          const float v1 = v0;
          o->result[i0 * 50176 + i1 * 784 + i3] = v1;
        }
      }
    }
  }
  return 0;
}
