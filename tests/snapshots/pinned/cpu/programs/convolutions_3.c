#define STAGE stage_14613dd6fa0a7c4f9521efb5
#define PACK stage_14613dd6fa0a7c4f9521efb5_pack
typedef struct {
  const float *x0;
  const float *x1;
  const float *x2;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1], addresses[2], addresses[3]};
}
INLINE void finish(const Operands *o, long row, long column, float sum) {
  const float v3 = sum;
  const float v2 = o->x2[row / 1568 * 8 + column];
  const float v4 = (float)(v3 + v2);
  o->result[row / 1568 * 8 + row % 1568 * 32 + column] = v4;
}
INLINE void touch(const Operands *o, long row, long column) {
  __builtin_prefetch(&o->result[row / 1568 * 8 + row % 1568 * 32 + column]);
}
enum {
  TILE_ROWS = 14,
  VECTORS = 1,
  LANES = 16,
  PANEL = VECTORS * LANES,
  STEP = 16,
  SHORT_ROWS = 1,
  PAIRS = 0,
  UNROLL = 4,
  PREFETCHES = 1,
  CACHE_LINE = 64,
};
#define WORDS (72)
#define A_STRIDE (80)
typedef float Sum;
typedef float Word __attribute__((aligned(1)));
typedef Sum Sums __attribute__((vector_size(LANES * sizeof(Sum)), aligned(1)));
typedef float Words __attribute__((vector_size(LANES * sizeof(Sum)), aligned(1)));
typedef uint32_t Bits __attribute__((vector_size(LANES * 4), aligned(1)));
typedef uint16_t Halves __attribute__((vector_size(LANES * 2), aligned(1)));
INLINE Words vector_at(const Word *b) {
  Words vector;
  vector = *(const Words *)b;
  return vector;
}
INLINE Sums add_products(Sums sums, Words a, Words b) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
typedef struct { Sum *at; long stride; const Sum *scales; int is_plain; } Partial;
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
#if 0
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
typedef struct { int64_t tiles, panels, words, prefetch, is_resumed; } Blocks;
INLINE long rows_in_block(long rows, const Blocks *blocks) {
  long tiles = ceil_div(rows, TILE_ROWS);
  return ceil_div(tiles, ceil_div(tiles, blocks->tiles)) * TILE_ROWS;
}
enum {
  PER_WORD = 1,
  GATHERS_A = 1,
  B_IS_PACKED = 1,
  A_SHIFT = 0,
  START_WORDS = (PAIRS ? 2 : A_SHIFT ? 1 : 0) * PANEL,
};
#define BATCHES (4)
#define BATCH_ROWS (1568)
#define COLUMNS (8)
#define DEPTH (72)
#define PANEL_WORDS (START_WORDS + WORDS * STEP)
#define PANELS ((COLUMNS + PANEL - 1) / PANEL)
INLINE void gather_row(const Operands *o, long row, float *restrict line) {
  const float *restrict source = o->x0;
  const long base = row / 1568 * 8 + row % 1568 * 32 - 928;
  const long d0_start = row / 28 % 28 - 1;
  const long d1_start = row % 28 - 1;
  if (d0_start >= 0 && d0_start + 2 < 28 && d1_start >= 0 && d1_start + 2 < 28) {
    for (long d0 = 0; d0 < 3; d0++) {
      for (long d1 = 0; d1 < 3; d1++) {
        VECTORISED for (long d2 = 0; d2 < 8; d2++) {
          line[d0 * 24 + d1 * 8 + d2] = source[base + d0 * 896 + d1 * 32 + d2];
        }
      }
    }
  }
  else {
    for (long d0 = 0; d0 < 3; d0++) {
      for (long d1 = 0; d1 < 3; d1++) {
        if ((uint64_t)(d0_start + d0 * 1) < 28 && (uint64_t)(d1_start + d1 * 1) < 28) {
          VECTORISED for (long d2 = 0; d2 < 8; d2++) {
            line[d0 * 24 + d1 * 8 + d2] = source[base + d0 * 896 + d1 * 32 + d2];
          }
        }
        else {
          VECTORISED for (long d2 = 0; d2 < 8; d2++) {
            line[d0 * 24 + d1 * 8 + d2] = 0;
          }
        }
      }
    }
  }
}
INLINE void finish_panel(const Operands *o, long row, long rows, long column, const Sum *restrict sums) {
  for (long r = 0; r < rows; r++, sums += PANEL)
    if (COLUMNS % PANEL == 0 || column + PANEL <= COLUMNS) {
      VECTORISED for (long j = 0; j < PANEL; j++) finish(o, row + r, column + j, sums[j]);
    } else {
      VECTORISED for (long j = 0; j < COLUMNS % PANEL; j++) finish(o, row + r, column + j, sums[j]);
    }
}
INLINE void pack_panel(const Operands *o, const float *restrict b, long batch, long first, Word *panel) {
  const long count = least(PANEL, COLUMNS - first);
  if (count < PANEL || DEPTH % PER_WORD || A_SHIFT) __builtin_memset(panel, 0, PANEL_WORDS * sizeof(Word));
  float *restrict packed = (void *)(panel + START_WORDS);
#if 0
  transpose(packed, PANEL, b + batch * 576 + first * 72, 72, count, DEPTH);
#else
  for (long k = 0; k < DEPTH; k++)
    VECTORISED for (long j = 0; j < count; j++) {
      const long column = first + j;
      packed[(k / PER_WORD * PANEL + j) * PER_WORD + k % PER_WORD] = b[batch * 576 + k / 8 + k % 8 * 9 + column * 72];
    }
#endif
  for (long k = 0; A_SHIFT && k < DEPTH; k++)
    for (long j = 0; j < count; j++)
      ((Sum *)panel)[j] -= A_SHIFT * packed[(k / PER_WORD * PANEL + j) * PER_WORD + k % PER_WORD];
}
#if 1
void PACK(const void *weights, Word *packed) {
  for (long batch = 0; batch < BATCHES; batch++)
    for (long column = 0; column < COLUMNS; column += PANEL, packed += PANEL_WORDS)
      pack_panel(0, weights, batch, column, packed);
#if 0
  balance_weights(packed - PANELS * PANEL_WORDS, PANELS, (Balance *)packed);
#endif
}
#endif
#define BALANCE ((const Balance *)((const Word *)o->x1 + PANELS * PANEL_WORDS))
INLINE void gather_rows(const Operands *o, long first, long count, Word *line) {
  for (long row = first; row < first + count; row++, line += A_STRIDE) {
    if (!0) gather_row(o, row, (void *)line);
#if 0
    const Word *source = 0 ? (const Word *)(o->x0 + row / 1568 * 8 + row % 1568 * 32 - 928) : line;
    balance_line(source, line, BALANCE);
#endif
  }
}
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
#if 0
        to.is_plain = !has_pairs(BALANCE);
#endif
        multiply(o, count, a + done * A_STRIDE + word, own, words, from, to, &ahead);
        if (is_last) finish_panel(o, row + done, count, column, sums);
      }
    }
  }
}
int STAGE(void *const *addresses, const Blocks *blocks, Word *scratch, long first_row, long last_row,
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
        b = (const Word *)o->x1 + (batch * PANELS + first / PANEL) * PANEL_WORDS;
      else if (!blocks->is_resumed || last - first < last_column - first_column)
        for (long column = first; column < last; column += PANEL)
          pack_panel(o, o->x1, batch, column, panels + (column - first) / PANEL * PANEL_WORDS);
      for (long row = start; row < stop; row += block_rows) {
        const long rows = least(block_rows, stop - row);
        const int is_gathered = first > first_column && rows == stop - start;
        if (GATHERS_A && !is_gathered) gather_rows(o, row, rows, lines);
        const Word *a = GATHERS_A ? lines : (const Word *)(o->x0 + row / 1568 * 8 + row % 1568 * 32 - 928);
        multiply_block(o, blocks, a, row, rows, b, first, last, partial);
      }
    }
  }
  return 0;
}
