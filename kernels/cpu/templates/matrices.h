
// A matrix product, or a convolution as one: each row of A is then the window of one pixel.

enum {
  PER_WORD = $per_word,
  GATHERS_A = $gathers,
  B_IS_PACKED = $b_is_packed,
  A_SHIFT = $a_shift,  // Added to bytes of A, to give them the sign that the instruction takes.
  START_WORDS = A_SHIFT ? PANEL : 0,  // A panel then begins with the sums that undo it.
};

#define BATCHES ($batches)  // Each has a B of its own.
#define BATCH_ROWS ($batch_rows)
#define COLUMNS ($columns)
#define DEPTH ($depth)
#define PANEL_WORDS (START_WORDS + WORDS * PANEL)
#define PANELS ((COLUMNS + PANEL - 1) / PANEL)

INLINE void gather_row(const Operands *o, long row, $a_type *restrict line) {
$gather_row
}

INLINE void pack_panel(const Operands *o, const $b_source_type *restrict b, long batch, long first, Word *panel) {
  const long count = least(PANEL, COLUMNS - first);
  if (count < PANEL || DEPTH % PER_WORD || A_SHIFT) __builtin_memset(panel, 0, PANEL_WORDS * sizeof(Word));
  $b_type *restrict packed = (void *)(panel + START_WORDS);
#if $turns_b
  transpose(packed, PANEL, b + $b_batch + first * $b_column_stride, $b_column_stride, count, DEPTH);
#else
  for (long k = 0; k < DEPTH; k++)
    VECTORISED for (long j = 0; j < count; j++) {
      const long column = first + j;
      packed[(k / PER_WORD * PANEL + j) * PER_WORD + k % PER_WORD] = $b_element;
    }
#endif
  for (long k = 0; A_SHIFT && k < DEPTH; k++)
    for (long j = 0; j < count; j++)
      ((Sum *)panel)[j] -= A_SHIFT * packed[(k / PER_WORD * PANEL + j) * PER_WORD + k % PER_WORD];
}

#if $b_is_packed
void PACK(const void *weights, Word *packed) {
  for (long batch = 0; batch < BATCHES; batch++)
    for (long column = 0; column < COLUMNS; column += PANEL, packed += PANEL_WORDS)
      pack_panel(0, weights, batch, column, packed);
}
#endif

INLINE void finish_panel(const Operands *o, long row, long rows, long column, const Sum *restrict sums) {
  for (long r = 0; r < rows; r++, sums += PANEL)
    if (COLUMNS % PANEL == 0 || column + PANEL <= COLUMNS) {
      VECTORISED for (long j = 0; j < PANEL; j++) finish(o, row + r, column + j, sums[j]);
    } else {
      VECTORISED for (long j = 0; j < COLUMNS % PANEL; j++) finish(o, row + r, column + j, sums[j]);
    }
}
