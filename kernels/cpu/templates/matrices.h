
// A matrix product, or a convolution as one: each row of A is then the window of one pixel.

enum {
  PER_WORD = $per_word,
  GATHERS_A = $gathers,
  B_IS_PACKED = $b_is_packed,
  A_SHIFT = $a_shift,  // Added to bytes of A, to give them the sign that the instruction takes.
  START_WORDS = (PAIRS ? 2 : A_SHIFT ? 1 : 0) * PANEL,  // A panel begins with the sums that undo either.
};

#define BATCHES ($batches)  // Each has a B of its own.
#define BATCH_ROWS ($batch_rows)
#define COLUMNS ($columns)
#define DEPTH ($depth)
#define PANEL_WORDS (START_WORDS + WORDS * STEP)
#define PANELS ((COLUMNS + PANEL - 1) / PANEL)

INLINE void gather_row(const Operands *o, long row, $a_type *restrict line) {
$gather_row
}

INLINE void finish_panel(const Operands *o, long row, long rows, long column, const Sum *restrict sums) {
  for (long r = 0; r < rows; r++, sums += PANEL)
    if (COLUMNS % PANEL == 0 || column + PANEL <= COLUMNS) {
      VECTORISED for (long j = 0; j < PANEL; j++) finish(o, row + r, column + j, sums[j]);
    } else {
      VECTORISED for (long j = 0; j < COLUMNS % PANEL; j++) finish(o, row + r, column + j, sums[j]);
    }
}
