
#define BALANCE ((const Balance *)((const Word *)$b + PANELS * PANEL_WORDS))

INLINE void gather_rows(const Operands *o, long first, long count, Word *line) {
  for (long row = first; row < first + count; row++, line += A_STRIDE) {
    if (!$balances_in_passing) gather_row(o, row, (void *)line);
#if $pairs
    const Word *source = $balances_in_passing ? (const Word *)($a_row) : line;
    balance_line(source, line, BALANCE);
#endif
  }
}

// Rows of A times the panels from `b` on. Between blocks of depth, the sums wait in `partial`.
INLINE void multiply_block(const Operands *o, const Blocks *blocks, const Word *a, long row, long rows,
                           const Word *b, long first, long last, Sum *partial) {
  Sum sums[TILE_ROWS * PANEL] __attribute__((aligned(CACHE_LINE)));
  for (long word = 0; word < most(WORDS, 1); word += blocks->words) {
    const long words = least(blocks->words, WORDS - word);
    const int is_last = word + words == WORDS;
    const Word *panel = b;
    Sum *waiting = partial;
    for (long column = first; column < last; column += PANEL, panel += PANEL_WORDS) {
      const Word *own = panel + START_WORDS + word * STEP;
      const Word *next = column + PANEL < last ? own + PANEL_WORDS
                         : is_last             ? panel + PANEL_WORDS
                                               : b + START_WORDS + (word + words) * STEP;
      Ahead ahead = ahead_of(next, ceil_div(rows, TILE_ROWS), blocks->prefetch);
      for (long done = 0, count; done < rows; done += count, waiting += count * PANEL) {
        count = next_tile_rows(rows - done);
        for (long r = 0; is_last && blocks->prefetch && r < count; r++)
          UNROLLED for (long j = 0; j < PANEL; j += CACHE_LINE / sizeof(Sum))
            touch(o, row + done + r, column + j);
        Partial from = word ? (Partial){waiting, PANEL} : (Partial){START_WORDS ? (Sum *)panel : 0, 0};
        Partial to = {is_last ? sums : waiting, PANEL, is_last ? (const Sum *)panel + PANEL : 0};
#if $pairs
        to.is_plain = !has_pairs(BALANCE);
#endif
        multiply(o, count, a + done * A_STRIDE + word, own, words, from, to, &ahead);
        if (is_last) finish_panel(o, row + done, count, column, sums);
      }
    }
  }
}

$function(void *const *addresses, const Blocks *blocks, Word *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  Word *lines = scratch, *panels = lines + GATHERS_A * blocks->tiles * TILE_ROWS * A_STRIDE;
  Sum *partial = (Sum *)(panels + !B_IS_PACKED * blocks->panels * PANEL_WORDS);

  for (long start = first_row, stop; start < last_row; start = stop) {
    const long batch = start / BATCH_ROWS;
    stop = least(last_row, (batch + 1) * BATCH_ROWS);
    const long block_rows = rows_in_block(stop - start, blocks);
    for (long first = first_column, last; first < last_column; first = last) {
      last = least(first + blocks->panels * PANEL, last_column);
      const Word *b = panels;
      if (B_IS_PACKED)
        b = (const Word *)$b + ($b_number * PANELS + first / PANEL) * PANEL_WORDS;
      else if (!blocks->is_resumed || last - first < last_column - first_column)
        for (long column = first; column < last; column += PANEL)
          pack_panel(o, $b, batch, column, panels + (column - first) / PANEL * PANEL_WORDS);

      for (long row = start; row < stop; row += block_rows) {
        const long rows = least(block_rows, stop - row);
        const int is_gathered = first > first_column && rows == stop - start;
        if (GATHERS_A && !is_gathered) gather_rows(o, row, rows, lines);
        const Word *a = GATHERS_A ? lines : (const Word *)($a_row);
        multiply_block(o, blocks, a, row, rows, b, first, last, partial);
      }
    }
  }
  return 0;
}
