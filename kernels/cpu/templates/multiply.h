
// The product of a few rows of A and one panel of B, with all of its sums in registers.

// Where the sums of a tile start or end. Without an address, they start at zero. With the scales of
// their columns, they are sums of pairs that have reached the end of their lines. Plain sums
// are of weights that were packed for pairs, but do not suit them.
typedef struct { Sum *at; long stride; const Sum *scales; int is_plain; } Partial;

// Walks through the next panel of B while this one is multiplied, a step for each prefetch.
// Open rows may make too few tiles to cover it, and those then prefetch a whole step's lines.
typedef struct { const char *at; long step; int is_hurried; } Ahead;

enum { STEP_LINES = (UNROLL * STEP * sizeof(Word) + CACHE_LINE - 1) / CACHE_LINE };

INLINE Ahead ahead_of(const Word *next, long tiles, int is_wanted) {
  const int is_hurried = SHORT_ROWS > 1 && is_wanted && tiles * PREFETCHES < STEP_LINES;
  long step = ceil_div(UNROLL * STEP * sizeof(Word), tiles * (is_hurried ? STEP_LINES : PREFETCHES));
  return (Ahead){(const char *)next, is_wanted ? least(step, CACHE_LINE) : 0, is_hurried};
}

INLINE void accumulate(const Operands *o, const int rows, Sums sums[][VECTORS], const Word *a, const Word *b) {
  Words panel[VECTORS];
  UNROLLED for (int v = 0; v < VECTORS; v++) panel[v] = vector_at(b + v * (STEP / VECTORS));
  UNROLLED for (int r = 0; r < rows; r++) {
    Words spread = a[r * A_STRIDE] - (Words){0};
    UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = add_products(sums[r][v], spread, panel[v]);
  }
}

INLINE void multiply_rows(const Operands *o, const int rows, const Word *a, const Word *b, long words,
                          Partial from, Partial to, Ahead *ahead) {
  Sums sums[TILE_ROWS][VECTORS];
  UNROLLED for (int r = 0; r < rows; r++)
    UNROLLED for (int v = 0; v < VECTORS; v++)
      sums[r][v] = from.at ? *(const Sums *)(from.at + r * from.stride + v * LANES) : (Sums){0};

  const char *next = ahead->at;
  const long step = ahead->step;
  for (; PAIRS && to.is_plain && words >= UNROLL; words -= UNROLL) {
    UNROLLED for (int p = 0; p < PREFETCHES; p++, next += step) __builtin_prefetch(next, 0, 2);
    _Pragma("GCC unroll 2") for (int u = 0; u < UNROLL; u++, a++, b += STEP) accumulate(o, rows, sums, a, b);
  }
  for (; words >= UNROLL; words -= UNROLL, a += UNROLL, b += UNROLL * STEP) {
    UNROLLED for (int p = 0; p < PREFETCHES; p++, next += step) __builtin_prefetch(next, 0, 2);
    if (SHORT_ROWS > 1 && ahead->is_hurried)
      UNROLLED for (int p = PREFETCHES; p < STEP_LINES; p++, next += step) __builtin_prefetch(next, 0, 2);
#if $pairs
    accumulate_six(o, rows, sums, a, b);
#else
    UNROLLED for (int u = 0; u < UNROLL; u++) accumulate(o, rows, sums, a + u, b + u * STEP);
#endif
  }
  for (; WORDS % UNROLL && words; words--, a++, b += STEP) accumulate(o, rows, sums, a, b);
  ahead->at = next;

  if (PAIRS && to.scales)
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < VECTORS; v++)
        sums[r][v] = (sums[r][v] * (Sum)a[r * A_STRIDE] + (Sum)a[r * A_STRIDE + 1]) * ((const Sums *)to.scales)[v];
  UNROLLED for (int r = 0; r < rows; r++)
    UNROLLED for (int v = 0; v < VECTORS; v++) *(Sums *)(to.at + r * to.stride + v * LANES) = sums[r][v];
}

// A tile of very few rows waits for its own sums. So the last tiles each give up one row instead.
INLINE long next_tile_rows(long left) {
  long tiles = ceil_div(left, TILE_ROWS), missing = tiles * TILE_ROWS - left;
  return missing < tiles ? TILE_ROWS : left >= TILE_ROWS - 1 ? TILE_ROWS - 1 : least(left, SHORT_ROWS);
}

INLINE void multiply(const Operands *o, long rows, const Word *a, const Word *b, long words, Partial from,
                     Partial to, Ahead *ahead) {
  if (rows == TILE_ROWS)
    multiply_rows(o, TILE_ROWS, a, b, words, from, to, ahead);
  else if (TILE_ROWS > 2 && rows == TILE_ROWS - 1)
    multiply_rows(o, TILE_ROWS - 1, a, b, words, from, to, ahead);
  else if (SHORT_ROWS > 5 && rows == 6)
    multiply_rows(o, 6, a, b, words, from, to, ahead);
  else if (SHORT_ROWS > 4 && rows == 5)
    multiply_rows(o, 5, a, b, words, from, to, ahead);
  else if (SHORT_ROWS > 3 && rows == 4)
    multiply_rows(o, 4, a, b, words, from, to, ahead);
  else if (SHORT_ROWS > 2 && rows == 3)
    multiply_rows(o, 3, a, b, words, from, to, ahead);
  else if (SHORT_ROWS > 1 && rows == 2)
    multiply_rows(o, 2, a, b, words, from, to, ahead);
  else
    multiply_rows(o, 1, a, b, words, from, to, ahead);
}

// A stage is resumed for the next strip of one matrix, with its scratch memory as it left it.
typedef struct { int64_t tiles, panels, words, prefetch, is_resumed; } Blocks;

// Blocks of whole tiles, as equal as they can be.
INLINE long rows_in_block(long rows, const Blocks *blocks) {
  long tiles = ceil_div(rows, TILE_ROWS);
  return ceil_div(tiles, ceil_div(tiles, blocks->tiles)) * TILE_ROWS;
}
