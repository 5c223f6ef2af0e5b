
// A depthwise convolution or a pool, with channels last. The rows of this stage are image lines.

enum {
  CHANNELS = $channels,
  TAPS_DOWN = $taps_down,
  TAPS = $taps,
  STRIDE = $stride,
  DILATION = $dilation,
};

#define TOP ($top)
#define HEIGHT ($height)
#define WIDTH ($width)
#define OUT_HEIGHT ($out_height)
#define OUT_WIDTH ($out_width)

typedef $source_type Element;
typedef $sum_type Sum;

#if $has_weights
void PACK(const $weight_type *weights, Sum *packed) {
  for (long tap = 0; tap < TAPS; tap++)
    for (long channel = 0; channel < CHANNELS; channel++) *packed++ = weights[channel * TAPS + tap];
}
#endif

int STAGE(void *const *addresses, const void *blocks, Element *padding_line, long first_row,
          long last_row, long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  const Element padding = $padding;
  const Sum *restrict weights = $weights;
  int is_filled = 0;
#if $is_open
  const Element *padding_pixel = padding_line + WIDTH * CHANNELS;
  for (long j = 0; j < CHANNELS; j++) padding_line[WIDTH * CHANNELS + j] = padding;
#endif
  for (long row = first_row; row < last_row; row++) {
    const Element *lines[TAPS_DOWN];
    for (long tap = 0; tap < TAPS_DOWN; tap++) {
      const long y = row % OUT_HEIGHT * STRIDE + tap * DILATION - TOP;
      const int is_inside = 0 <= y && y < HEIGHT;
      lines[tap] = is_inside ? $image + (row / OUT_HEIGHT * HEIGHT + y) * WIDTH * CHANNELS : padding_line;
      if (!is_inside && !is_filled++) {
        VECTORISED for (long i = 0; i < WIDTH * CHANNELS; i++) padding_line[i] = padding;
      }
    }
$line
  }
  return 0;
}
