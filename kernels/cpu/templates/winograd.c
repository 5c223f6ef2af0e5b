
// A 3x3 convolution by Winograd's method. A patch of SIDE x SIDE pixels becomes as many points,
// each point is a matrix product over the channels, and their sums become OUT x OUT results.
// The rows of this stage are patches.

enum {
  OUT = $out,
  SIDE = OUT + 2,
  POINTS = SIDE * SIDE,
  TOP = $top,
  LEFT = $left,
  CHANNELS = WORDS,
  COLUMNS = $columns,
  PANELS = (COLUMNS + PANEL - 1) / PANEL,
  PANEL_WORDS = CHANNELS * PANEL,
  CHUNK = $chunk,  // Channels that are transformed together. It divides CHANNELS.
  SKEW = CACHE_LINE / sizeof(float),  // Keeps the points of a patch in different cache sets.
};

#define HEIGHT ($height)
#define WIDTH ($width)
#define OUT_HEIGHT ($out_height)
#define OUT_WIDTH ($out_width)
#define DOWN ((OUT_HEIGHT + OUT - 1) / OUT)
#define ACROSS ((OUT_WIDTH + OUT - 1) / OUT)

static const float zeros[CHUNK];
static const float weight_transform[SIDE][3] = {$weight_transform};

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

// Both transforms work along one axis of a patch, for many channels at once.
INLINE void to_points(const float *const from[SIDE], float *restrict to, long stride) {
  VECTORISED for (long j = 0; j < CHUNK; j++) {
$to_points
  }
}

INLINE void to_results(const float *restrict from, long from_stride, float *restrict to, long stride) {
  VECTORISED for (long j = 0; j < PANEL; j++) {
$to_results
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
    for (long r = 0; r < rows; r++) transform_patch(o, $a, row + r, points + r * A_STRIDE, point_stride);

    for (long first = first_column; first < last_column; first += width) {
      const long last = least(first + width, last_column);
      for (long point = 0; point < POINTS; point++) {
        const Word *panels = (const Word *)$b + (point * PANELS + first / PANEL) * PANEL_WORDS, *panel = panels;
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
