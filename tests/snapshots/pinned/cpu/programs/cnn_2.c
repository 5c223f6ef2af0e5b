#define STAGE stage_a12425ada9633d607988654c
#define PACK stage_a12425ada9633d607988654c_pack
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
  const float v2 = o->x2[column];
  const float v4 = (float)(v3 + v2);
  const float v5 = (float)(v4 < 0 ? 0 : v4);
  o->result[row * 16 + column] = v5;
}
INLINE void touch(const Operands *o, long row, long column) {
  __builtin_prefetch(&o->result[row * 16 + column]);
}
enum {
  TILE_ROWS = 4,
  VECTORS = 2,
  LANES = 8,
  PANEL = VECTORS * LANES,
  STEP = 16,
  SHORT_ROWS = 1,
  PAIRS = 0,
  UNROLL = 4,
  PREFETCHES = 1,
  CACHE_LINE = 64,
};
#define WORDS (16)
#define A_STRIDE (16)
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
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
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
typedef float Pixel;
typedef float Point;
typedef float Total;
enum {
  PER_WORD = sizeof(Word) / sizeof(Point),
  CHANNELS = WORDS * PER_WORD,
  COLUMNS = 16,
  PANELS = (COLUMNS + PANEL - 1) / PANEL,
  START_WORDS = 2 * PAIRS * PANEL,
  PANEL_WORDS = START_WORDS + WORDS * PANEL,
  CHUNK = 16,
  SKEW = CACHE_LINE / sizeof(float),
};
enum {
  OUT_Y = 2,
  SIDE_Y = 4,
  TAPS_Y = 3,
  STRIDE_Y = 1,
  DILATION_Y = 1,
  SPACING_Y = 1,
};
#define BEFORE_Y (1)
#define PIXELS_Y (8)
#define RESULTS_Y (8)
#define PATCHES_Y (ceil_div(RESULTS_Y, OUT_Y * SPACING_Y) * SPACING_Y)
static const float weight_transform_y[SIDE_Y][TAPS_Y] = {{-1.0f, 0.0f, 0.0f}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0.0f, 0.0f, 1.0f}};
INLINE long first_result_y(long patch) {
  return patch / SPACING_Y * SPACING_Y * OUT_Y + patch % SPACING_Y;
}
INLINE void to_points_y(const Point *const *from, Point *restrict to, long stride) {
  VECTORISED for (long j = 0; j < CHUNK; j++) {
    const Point d0 = from[0][j];
    const Point d1 = from[1][j];
    const Point d2 = from[2][j];
    const Point d3 = from[3][j];
    to[0 * stride + j] = (d2 - d0);
    to[1 * stride + j] = (d2) + (d1);
    to[2 * stride + j] = (d2) - (d1);
    to[3 * stride + j] = (d3 - d1);
  }
}
INLINE void to_results_y(const Total *restrict from, long from_stride, Total *restrict to, long stride) {
  VECTORISED for (long j = 0; j < PANEL; j++) {
    const Total d0 = from[0 * from_stride + j];
    const Total d1 = from[1 * from_stride + j];
    const Total d2 = from[2 * from_stride + j];
    const Total d3 = from[3 * from_stride + j];
    to[0 * stride + j] = (d0 + (d1 + d2));
    to[1 * stride + j] = ((d1 - d2) + d3);
  }
}
enum {
  OUT_X = 2,
  SIDE_X = 4,
  TAPS_X = 3,
  STRIDE_X = 1,
  DILATION_X = 1,
  SPACING_X = 1,
};
#define BEFORE_X (1)
#define PIXELS_X (8)
#define RESULTS_X (8)
#define PATCHES_X (ceil_div(RESULTS_X, OUT_X * SPACING_X) * SPACING_X)
static const float weight_transform_x[SIDE_X][TAPS_X] = {{-1.0f, 0.0f, 0.0f}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0.0f, 0.0f, 1.0f}};
INLINE long first_result_x(long patch) {
  return patch / SPACING_X * SPACING_X * OUT_X + patch % SPACING_X;
}
INLINE void to_points_x(const Pixel *const *from, Point *restrict to, long stride) {
  VECTORISED for (long j = 0; j < CHUNK; j++) {
    const Point d0 = from[0][j];
    const Point d1 = from[1][j];
    const Point d2 = from[2][j];
    const Point d3 = from[3][j];
    to[0 * stride + j] = (d2 - d0);
    to[1 * stride + j] = (d2) + (d1);
    to[2 * stride + j] = (d2) - (d1);
    to[3 * stride + j] = (d3 - d1);
  }
}
INLINE void to_results_x(const Total *restrict from, long from_stride, Total *restrict to, long stride) {
  VECTORISED for (long j = 0; j < PANEL; j++) {
    const Total d0 = from[0 * from_stride + j];
    const Total d1 = from[1 * from_stride + j];
    const Total d2 = from[2 * from_stride + j];
    const Total d3 = from[3 * from_stride + j];
    to[0 * stride + j] = (d0 + (d1 + d2));
    to[1 * stride + j] = ((d1 - d2) + d3);
  }
}
enum { POINTS = SIDE_Y * SIDE_X, TAPS = TAPS_Y * TAPS_X };
INLINE Sum result_of(Total total) { return total; }
INLINE void combine(const int count, const float *factors, const float *restrict from, long stride,
                    float *restrict to) {
  VECTORISED for (int j = 0; j < PANEL; j++) {
    float total = 0;
    UNROLLED for (int i = 0; i < count; i++) total += factors[i] * from[i * stride + j];
    to[j] = total;
  }
}
void PACK(const float *weights, Word *packed) {
  for (long first = 0; first < COLUMNS; first += PANEL)
    for (long channel = 0; channel < CHANNELS; channel++) {
      float taps[TAPS][PANEL] = {0}, half[TAPS_X][PANEL], point[PANEL];
      for (long j = 0; j < least(PANEL, COLUMNS - first); j++)
        for (int t = 0; t < TAPS; t++) taps[t][j] = weights[((first + j) * CHANNELS + channel) * TAPS + t];
      Word *to = packed + first / PANEL * PANEL_WORDS + START_WORDS + channel / PER_WORD * PANEL;
      for (int y = 0; y < SIDE_Y; y++) {
        for (int x = 0; x < TAPS_X; x++) combine(TAPS_Y, weight_transform_y[y], taps[x], TAPS_X * PANEL, half[x]);
        for (int x = 0; x < SIDE_X; x++, to += PANELS * PANEL_WORDS) {
          combine(TAPS_X, weight_transform_x[x], half[0], PANEL, point);
          VECTORISED for (int j = 0; j < PANEL; j++) ((Point *)to)[j * PER_WORD + channel % PER_WORD] = point[j];
        }
      }
    }
#if 0
  Balance *balances = (Balance *)(packed + (long)POINTS * PANELS * PANEL_WORDS);
  for (long point = 0; point < POINTS; point++)
    balance_weights(packed + point * PANELS * PANEL_WORDS, PANELS, balances + point);
#endif
}
INLINE void transform_patch(const Operands *o, const Pixel *image, const Pixel *padding, long patch,
                            Point *points, long stride) {
  const long top = first_result_y(patch / PATCHES_X % PATCHES_Y) * STRIDE_Y - BEFORE_Y;
  const long left = first_result_x(patch % PATCHES_X) * STRIDE_X - BEFORE_X;
  image += patch / (PATCHES_Y * PATCHES_X) * PIXELS_Y * PIXELS_X * CHANNELS;
  Point half[SIDE_Y][SIDE_X][CHUNK] __attribute__((aligned(CACHE_LINE)));
  for (long channel = 0; channel < CHANNELS; channel += CHUNK) {
    for (long line = 0, y = top; line < SIDE_Y; line++, y += DILATION_Y) {
      const Pixel *from[SIDE_X];
      UNROLLED for (long i = 0; i < SIDE_X; i++) {
        const long x = left + i * DILATION_X;
        const int is_inside = 0 <= y && y < PIXELS_Y && 0 <= x && x < PIXELS_X;
        from[i] = is_inside ? image + (y * PIXELS_X + x) * CHANNELS + channel : padding;
      }
      to_points_x(from, SIDE_Y > 1 ? half[line][0] : points + channel, SIDE_Y > 1 ? CHUNK : stride);
    }
    for (long x = 0; SIDE_Y > 1 && x < SIDE_X; x++) {
      const Point *from[SIDE_Y];
      UNROLLED for (long i = 0; i < SIDE_Y; i++) from[i] = half[i][x];
      to_points_y(from, points + x * stride + channel, SIDE_X * stride);
    }
  }
}
INLINE void finish_patch(const Operands *o, long patch, long column, const Total *sums, long stride) {
  const long top = first_result_y(patch / PATCHES_X % PATCHES_Y), left = first_result_x(patch % PATCHES_X);
  const long corner = (patch / (PATCHES_Y * PATCHES_X) * RESULTS_Y + top) * RESULTS_X + left;
  Total half[OUT_Y][SIDE_X][PANEL] __attribute__((aligned(CACHE_LINE)));
  Total results[OUT_X][PANEL] __attribute__((aligned(CACHE_LINE)));
  for (long x = 0; SIDE_Y > 1 && x < SIDE_X; x++)
    to_results_y(sums + x * stride, SIDE_X * stride, half[0][x], SIDE_X * PANEL);
  for (long y = 0; y < least(OUT_Y, ceil_div(RESULTS_Y - top, SPACING_Y)); y++) {
    to_results_x(SIDE_Y > 1 ? half[y][0] : sums, SIDE_Y > 1 ? PANEL : stride, results[0], PANEL);
    for (long x = 0; x < least(OUT_X, ceil_div(RESULTS_X - left, SPACING_X)); x++) {
      const long pixel = corner + y * SPACING_Y * RESULTS_X + x * SPACING_X;
      if (column + PANEL <= COLUMNS) {
        VECTORISED for (long j = 0; j < PANEL; j++) finish(o, pixel, column + j, result_of(results[x][j]));
      } else {
        VECTORISED for (long j = 0; j < COLUMNS % PANEL; j++) finish(o, pixel, column + j, result_of(results[x][j]));
      }
    }
  }
}
int STAGE(void *const *addresses, const Blocks *blocks, Word *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  const long block_rows = rows_in_block(last_row - first_row, blocks), width = blocks->panels * PANEL;
  const long point_stride = block_rows * A_STRIDE + SKEW, sum_stride = block_rows * width + SKEW;
  Word *points = scratch;
  Sum *sums = (Sum *)(points + POINTS * point_stride);
  Pixel padding[CHUNK] __attribute__((aligned(CACHE_LINE)));
  for (long j = 0; j < CHUNK; j++) padding[j] = 0;
  for (long row = first_row; row < last_row; row += block_rows) {
    const long rows = least(block_rows, last_row - row);
    for (long r = 0; r < rows; r++)
      transform_patch(o, o->x0, padding, row + r, (Point *)(points + r * A_STRIDE), point_stride * PER_WORD);
    for (long first = first_column; first < last_column; first += width) {
      const long last = least(first + width, last_column);
      for (long point = 0; point < POINTS; point++) {
        const Word *panels = (const Word *)o->x1 + (point * PANELS + first / PANEL) * PANEL_WORDS, *panel = panels;
        Word *lines = points + point * point_stride;
#if 0
        const Balance *balances = (const Balance *)((const Word *)o->x1 + (long)POINTS * PANELS * PANEL_WORDS);
        for (long r = 0; first == first_column && r < rows; r++)
          balance_line(lines + r * A_STRIDE, lines + r * A_STRIDE, balances + point);
        for (long at = 0; at < sizeof(Balance); at += CACHE_LINE) __builtin_prefetch((char *)(balances + point + 1) + at);
#endif
        for (long column = first; column < last; column += PANEL, panel += PANEL_WORDS) {
          const Word *next = column + PANEL < last ? panel + PANEL_WORDS : panels + PANELS * PANEL_WORDS;
          Ahead ahead = ahead_of(next, ceil_div(rows, TILE_ROWS), blocks->prefetch);
          for (long done = 0, count; done < rows; done += count) {
            count = next_tile_rows(rows - done);
            Partial to = {sums + point * sum_stride + done * width + column - first, width, (const Sum *)panel + PANEL};
            Partial from = {PAIRS ? (Sum *)panel : 0};
#if 0
            to.is_plain = !has_pairs(balances + point);
#endif
            multiply(o, count, lines + done * A_STRIDE, panel + START_WORDS, WORDS, from, to, &ahead);
          }
        }
      }
      for (long r = 0; r < rows; r++)
        for (long column = first; column < last; column += PANEL)
          finish_patch(o, row + r, column, (const Total *)sums + r * width + column - first, sum_stride);
    }
  }
  return 0;
}
