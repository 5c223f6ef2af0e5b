
// B stays in codes of a few bits. A word holds several codes of one column, and GROUP columns lie
// side by side. Each block along the depth has a scale and a zero point for each column.

enum {
  BITS = $bits,
  CODES_PER_WORD = 32 / BITS,
  GROUP = $group,
  BLOCK_WORDS = $block_words,
  BLOCK = BLOCK_WORDS * CODES_PER_WORD,
  BLOCKS = $blocks,
  GROUPS = $groups,
};

typedef int32_t Integers __attribute__((vector_size(sizeof(Sums))));

INLINE Sums as_floats(Bits codes) { return __builtin_convertvector((Integers)codes, Sums); }

// A block is numbered through all groups. Each of these takes a vector of its columns from `lane` on.
INLINE const Bits *codes_at(const Operands *o, long block, long word, long lane) {
  return (const Bits *)($codes + (block * BLOCK_WORDS + word) * GROUP + lane);
}

INLINE Sums scales_at(const Operands *o, long block, long lane) {
  return *(const Sums *)($scales + block * GROUP + lane);
}

INLINE Sums zeros_at(const Operands *o, long block, long lane) {
  float zeros[LANES];
  VECTORISED for (long j = 0; j < LANES; j++) zeros[j] = $zero;
  return *(const Sums *)zeros;
}

INLINE void pack_panel(const Operands *o, const void *b, long batch, long first, Word *panel) {
  for (long index = 0; index < BLOCKS; index++)
    UNROLLED for (long v = 0; v < VECTORS; v++) {
      const long column = first + v * LANES, lane = column % GROUP;
      const long block = least(column / GROUP, GROUPS - 1) * BLOCKS + index;
      const Sums scales = scales_at(o, block, lane), zeros = zeros_at(o, block, lane);
      for (long word = 0; word < BLOCK_WORDS; word++) {
        const Bits codes = *codes_at(o, block, word, lane);
        __builtin_prefetch((const char *)codes_at(o, block, word, lane) + 2048);
        UNROLLED for (int c = 0; c < CODES_PER_WORD; c++) {
          const long k = index * BLOCK + word * CODES_PER_WORD + c;
          if (DEPTH % BLOCK == 0 || k < DEPTH)
            ((Sums *)panel)[k * VECTORS + v] = (as_floats(codes >> c * BITS & (1 << BITS) - 1) - zeros) * scales;
        }
      }
    }
}
