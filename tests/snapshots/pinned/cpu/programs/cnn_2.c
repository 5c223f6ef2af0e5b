#define STAGE stage_2db5a28618df523e6cd537f5
#define PACK stage_2db5a28618df523e6cd537f5_pack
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
typedef struct { Sum *at; long stride; const Sum *scales; } Partial;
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
typedef struct { int64_t tiles, panels, words, prefetch; } Blocks;
INLINE long rows_in_block(long rows, const Blocks *blocks) {
  long tiles = ceil_div(rows, TILE_ROWS);
  return ceil_div(tiles, ceil_div(tiles, blocks->tiles)) * TILE_ROWS;
}
enum {
  OUT = 2,
  SIDE = OUT + 2,
  POINTS = SIDE * SIDE,
  TOP = 1,
  LEFT = 1,
  CHANNELS = WORDS,
  COLUMNS = 16,
  PANELS = (COLUMNS + PANEL - 1) / PANEL,
  PANEL_WORDS = CHANNELS * PANEL,
  CHUNK = 16,
  SKEW = CACHE_LINE / sizeof(float),
};
#define HEIGHT (8)
#define WIDTH (8)
#define OUT_HEIGHT (8)
#define OUT_WIDTH (8)
#define DOWN ((OUT_HEIGHT + OUT - 1) / OUT)
#define ACROSS ((OUT_WIDTH + OUT - 1) / OUT)
static const float zeros[CHUNK];
static const float weight_transform[SIDE][3] = {{-1.0f, 0.0f, 0.0f}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0.0f, 0.0f, 1.0f}};
void PACK(const float *weights, float *packed) {
  for (long first = 0; first < COLUMNS; first += PANEL)
    for (long channel = 0; channel < CHANNELS; channel++) {
      float taps[3][3][PANEL] = {0}, half[3][PANEL];
      for (long j = 0; j < least(PANEL, COLUMNS - first); j++)
        for (int t = 0; t < 9; t++) taps[t / 3][t % 3][j] = weights[((first + j) * CHANNELS + channel) * 9 + t];
      for (int y = 0; y < SIDE; y++) {
        const float *g = weight_transform[y];
        for (int x = 0; x < 3; x++)
          VECTORISED for (int j = 0; j < PANEL; j++)
            half[x][j] = g[0] * taps[0][x][j] + g[1] * taps[1][x][j] + g[2] * taps[2][x][j];
        for (int x = 0; x < SIDE; x++) {
          float *to = packed + ((y * SIDE + x) * PANELS + first / PANEL) * PANEL_WORDS + channel * PANEL;
          g = weight_transform[x];
          VECTORISED for (int j = 0; j < PANEL; j++) to[j] = g[0] * half[0][j] + g[1] * half[1][j] + g[2] * half[2][j];
        }
      }
    }
}
INLINE void to_points(const float *const from[SIDE], float *restrict to, long stride) {
  VECTORISED for (long j = 0; j < CHUNK; j++) {
    const float d0 = from[0][j];
    const float d1 = from[1][j];
    const float d2 = from[2][j];
    const float d3 = from[3][j];
    to[0 * stride + j] = (d2 - d0);
    to[1 * stride + j] = (d2) + (d1);
    to[2 * stride + j] = (d2) - (d1);
    to[3 * stride + j] = (d3 - d1);
  }
}
INLINE void to_results(const float *restrict from, long from_stride, float *restrict to, long stride) {
  VECTORISED for (long j = 0; j < PANEL; j++) {
    const float d0 = from[0 * from_stride + j];
    const float d1 = from[1 * from_stride + j];
    const float d2 = from[2 * from_stride + j];
    const float d3 = from[3 * from_stride + j];
    to[0 * stride + j] = d0 + (d1 + d2);
    to[1 * stride + j] = d3 + (d1 - d2);
  }
}
INLINE void transform_patch(const Operands *o, const float *image, long patch, float *points, long stride) {
  const long top = patch / ACROSS % DOWN * OUT - TOP, left = patch % ACROSS * OUT - LEFT;
  image += patch / (DOWN * ACROSS) * HEIGHT * WIDTH * CHANNELS;
  float half[SIDE][SIDE][CHUNK] __attribute__((aligned(CACHE_LINE)));
  const float *from[SIDE];
  for (long channel = 0; channel < CHANNELS; channel += CHUNK) {
    for (long y = top; y < top + SIDE; y++) {
      UNROLLED for (long i = 0; i < SIDE; i++) {
        const int is_inside = 0 <= y && y < HEIGHT && 0 <= left + i && left + i < WIDTH;
        from[i] = is_inside ? image + (y * WIDTH + left + i) * CHANNELS + channel : zeros;
      }
      to_points(from, half[y - top][0], CHUNK);
    }
    for (long x = 0; x < SIDE; x++) {
      UNROLLED for (long i = 0; i < SIDE; i++) from[i] = half[i][x];
      to_points(from, points + x * stride + channel, SIDE * stride);
    }
  }
}
INLINE void finish_patch(const Operands *o, long patch, long column, const float *sums, long stride) {
  const long top = patch / ACROSS % DOWN * OUT, left = patch % ACROSS * OUT;
  const long corner = (patch / (DOWN * ACROSS) * OUT_HEIGHT + top) * OUT_WIDTH + left;
  float half[OUT][SIDE][PANEL] __attribute__((aligned(CACHE_LINE)));
  float results[OUT][PANEL] __attribute__((aligned(CACHE_LINE)));
  for (long x = 0; x < SIDE; x++) to_results(sums + x * stride, SIDE * stride, half[0][x], SIDE * PANEL);
  for (long y = 0; y < least(OUT, OUT_HEIGHT - top); y++) {
    to_results(half[y][0], PANEL, results[0], PANEL);
    for (long x = 0; x < least(OUT, OUT_WIDTH - left); x++) {
      const long pixel = corner + y * OUT_WIDTH + x;
      if (column + PANEL <= COLUMNS) {
        VECTORISED for (long j = 0; j < PANEL; j++) finish(o, pixel, column + j, results[x][j]);
      } else {
        VECTORISED for (long j = 0; j < COLUMNS % PANEL; j++) finish(o, pixel, column + j, results[x][j]);
      }
    }
  }
}
int STAGE(void *const *addresses, const Blocks *blocks, float *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  const long block_rows = rows_in_block(last_row - first_row, blocks), width = blocks->panels * PANEL;
  const long point_stride = block_rows * A_STRIDE + SKEW, sum_stride = block_rows * width + SKEW;
  float *points = scratch, *sums = points + POINTS * point_stride;
  for (long row = first_row; row < last_row; row += block_rows) {
    const long rows = least(block_rows, last_row - row);
    for (long r = 0; r < rows; r++) transform_patch(o, o->x0, row + r, points + r * A_STRIDE, point_stride);
    for (long first = first_column; first < last_column; first += width) {
      const long last = least(first + width, last_column);
      for (long point = 0; point < POINTS; point++) {
        const Word *panels = (const Word *)o->x1 + (point * PANELS + first / PANEL) * PANEL_WORDS, *panel = panels;
        for (long column = first; column < last; column += PANEL, panel += PANEL_WORDS) {
          const Word *next = column + PANEL < last ? panel + PANEL_WORDS : panels + PANELS * PANEL_WORDS;
          Ahead ahead = ahead_of(next, ceil_div(rows, TILE_ROWS), blocks->prefetch);
          for (long done = 0, count; done < rows; done += count) {
            count = next_tile_rows(rows - done);
            Partial to = {sums + point * sum_stride + done * width + column - first, width};
            multiply(o, count, points + point * point_stride + done * A_STRIDE, panel, WORDS, (Partial){0}, to, &ahead);
          }
        }
      }
      for (long r = 0; r < rows; r++)
        for (long column = first; column < last; column += PANEL)
          finish_patch(o, row + r, column, sums + r * width + column - first, sum_stride);
    }
  }
  return 0;
}
