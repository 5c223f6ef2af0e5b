
// A product of very few rows only waits for its weights, and memory is fastest for several streams
// at once. So the panels are cut into STREAMS stretches, and one panel of each is read at a time.

enum { STREAMS = $streams };

$function(void *const *addresses, const Blocks *blocks, Word *lines, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  const long first = first_column / PANEL, last = ceil_div(last_column, PANEL);
  const long stretch = ceil_div(last - first, STREAMS);
  for (long r = 0; r < TILE_ROWS; r++) gather_row(o, r, (void *)(lines + r * A_STRIDE));

  for (long done = 0; done < stretch; done++) {
    const Word *panels[STREAMS];
    Sums sums[STREAMS][TILE_ROWS][VECTORS];
    UNROLLED for (int s = 0; s < STREAMS; s++) {
      panels[s] = (const Word *)$b + least(first + s * stretch + done, last - 1) * PANEL_WORDS;
      UNROLLED for (int i = 0; i < TILE_ROWS * VECTORS; i++)
        sums[s][i / VECTORS][i % VECTORS] = A_SHIFT ? ((const Sums *)panels[s])[i % VECTORS] : (Sums){0};
    }
    for (long word = 0; word < WORDS; word++)
      UNROLLED for (int s = 0; s < STREAMS; s++)
        accumulate(o, TILE_ROWS, sums[s], lines + word, panels[s] + START_WORDS + word * STEP);

    Sum results[STREAMS][TILE_ROWS * PANEL];
    UNROLLED for (int s = 0; s < STREAMS; s++)
      UNROLLED for (int i = 0; i < TILE_ROWS * VECTORS; i++) ((Sums *)results[s])[i] = sums[s][i / VECTORS][i % VECTORS];
    for (long s = 0, panel = first + done; panel < last; s++, panel += stretch)
      finish_panel(o, 0, TILE_ROWS, panel * PANEL, results[s]);
  }
  return 0;
}
