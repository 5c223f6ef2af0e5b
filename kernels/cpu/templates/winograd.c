
// A convolution by Winograd's method. A patch of pixels becomes as many points, each point is a
// matrix product over the channels, and their sums become a smaller patch of results. The rows of
// this stage are patches. A transform works along one axis, Y or X, for many channels at once.
//
// Bytes give exact results. Their points fit int16, and their sums may wrap on the way.

typedef $pixel_type Pixel;
typedef $point_type Point;
typedef $total_type Total;

enum {
  PER_WORD = sizeof(Word) / sizeof(Point),
  CHANNELS = WORDS * PER_WORD,
  COLUMNS = $columns,
  PANELS = (COLUMNS + PANEL - 1) / PANEL,
  START_WORDS = 2 * PAIRS * PANEL,
  PANEL_WORDS = START_WORDS + WORDS * PANEL,
  CHUNK = $chunk,  // Channels that are transformed together. It divides CHANNELS.
  SKEW = CACHE_LINE / sizeof(float),  // Keeps the points of a patch in different cache sets.
};
$axes
enum { POINTS = SIDE_Y * SIDE_X, TAPS = TAPS_Y * TAPS_X };

INLINE Sum result_of(Total total) { return $result; }

INLINE void combine(const int count, const float *factors, const float *restrict from, long stride,
                    float *restrict to) {
  VECTORISED for (int j = 0; j < PANEL; j++) {
    float total = 0;
    UNROLLED for (int i = 0; i < count; i++) total += factors[i] * from[i * stride + j];
    to[j] = total;
  }
}

void PACK(const $weight_type *weights, Word *packed) {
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
#if $pairs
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
  for (long j = 0; j < CHUNK; j++) padding[j] = $padding;

  for (long row = first_row; row < last_row; row += block_rows) {
    const long rows = least(block_rows, last_row - row);
    for (long r = 0; r < rows; r++)
      transform_patch(o, $a, padding, row + r, (Point *)(points + r * A_STRIDE), point_stride * PER_WORD);

    for (long first = first_column; first < last_column; first += width) {
      const long last = least(first + width, last_column);
      for (long point = 0; point < POINTS; point++) {
        const Word *panels = (const Word *)$b + (point * PANELS + first / PANEL) * PANEL_WORDS, *panel = panels;
        Word *lines = points + point * point_stride;
#if $pairs
        const Balance *balances = (const Balance *)((const Word *)$b + (long)POINTS * PANELS * PANEL_WORDS);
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
#if $pairs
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
