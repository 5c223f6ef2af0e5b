
// Transposes a matrix of four-byte elements, four by four in registers. Strides are in elements.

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

// The source has `lines` of `length`. A few are read to their ends before the next few are begun.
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
