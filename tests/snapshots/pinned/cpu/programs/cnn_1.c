#define STAGE stage_3bd79254d7554b976c8e426e
#define PACK stage_3bd79254d7554b976c8e426e_pack
typedef struct {
  const float *x0;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1]};
}
INLINE void finish(const Operands *o, long row, long column, float sum) {
  const float v1 = sum;
  o->result[row * 16 + column] = v1;
}
INLINE void touch(const Operands *o, long row, long column) {
  __builtin_prefetch(&o->result[row * 16 + column]);
}
enum {
  CHANNELS = 16,
  TAPS_DOWN = 2,
  TAPS = 4,
  STRIDE = 2,
  DILATION = 1,
};
#define TOP (0)
#define HEIGHT (16)
#define WIDTH (16)
#define OUT_HEIGHT (8)
#define OUT_WIDTH (8)
typedef float Element;
typedef float Sum;
#if 0
void PACK(const  *weights, Sum *packed) {
  for (long tap = 0; tap < TAPS; tap++)
    for (long channel = 0; channel < CHANNELS; channel++) *packed++ = weights[channel * TAPS + tap];
}
#endif
int STAGE(void *const *addresses, const void *blocks, Element *padding_line, long first_row,
          long last_row, long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  const Element padding = -__builtin_inff();
  const Sum *restrict weights = 0;
  int is_filled = 0;
#if 0
  const Element *padding_pixel = padding_line + WIDTH * CHANNELS;
  for (long j = 0; j < CHANNELS; j++) padding_line[WIDTH * CHANNELS + j] = padding;
#endif
  for (long row = first_row; row < last_row; row++) {
    const Element *lines[TAPS_DOWN];
    for (long tap = 0; tap < TAPS_DOWN; tap++) {
      const long y = row % OUT_HEIGHT * STRIDE + tap * DILATION - TOP;
      const int is_inside = 0 <= y && y < HEIGHT;
      lines[tap] = is_inside ? o->x0 + (row / OUT_HEIGHT * HEIGHT + y) * WIDTH * CHANNELS : padding_line;
      if (!is_inside && !is_filled++) {
        VECTORISED for (long i = 0; i < WIDTH * CHANNELS; i++) padding_line[i] = padding;
      }
    }
    for (long x = 0; x <= 0; x += 8) {
      VECTORISED for (long j = 0; j < CHANNELS; j++) {
        Sum sum0 = -__builtin_inff();
        Sum sum1 = -__builtin_inff();
        Sum sum2 = -__builtin_inff();
        Sum sum3 = -__builtin_inff();
        Sum sum4 = -__builtin_inff();
        Sum sum5 = -__builtin_inff();
        Sum sum6 = -__builtin_inff();
        Sum sum7 = -__builtin_inff();
        { const Sum value = (Sum)lines[0][(x * 2) * CHANNELS + j]; sum0 = sum0 < value ? value : sum0; }
        { const Sum value = (Sum)lines[0][(x * 2 + 2) * CHANNELS + j]; sum1 = sum1 < value ? value : sum1; }
        { const Sum value = (Sum)lines[0][(x * 2 + 4) * CHANNELS + j]; sum2 = sum2 < value ? value : sum2; }
        { const Sum value = (Sum)lines[0][(x * 2 + 6) * CHANNELS + j]; sum3 = sum3 < value ? value : sum3; }
        { const Sum value = (Sum)lines[0][(x * 2 + 8) * CHANNELS + j]; sum4 = sum4 < value ? value : sum4; }
        { const Sum value = (Sum)lines[0][(x * 2 + 10) * CHANNELS + j]; sum5 = sum5 < value ? value : sum5; }
        { const Sum value = (Sum)lines[0][(x * 2 + 12) * CHANNELS + j]; sum6 = sum6 < value ? value : sum6; }
        { const Sum value = (Sum)lines[0][(x * 2 + 14) * CHANNELS + j]; sum7 = sum7 < value ? value : sum7; }
        { const Sum value = (Sum)lines[0][(x * 2 + 1) * CHANNELS + j]; sum0 = sum0 < value ? value : sum0; }
        { const Sum value = (Sum)lines[0][(x * 2 + 3) * CHANNELS + j]; sum1 = sum1 < value ? value : sum1; }
        { const Sum value = (Sum)lines[0][(x * 2 + 5) * CHANNELS + j]; sum2 = sum2 < value ? value : sum2; }
        { const Sum value = (Sum)lines[0][(x * 2 + 7) * CHANNELS + j]; sum3 = sum3 < value ? value : sum3; }
        { const Sum value = (Sum)lines[0][(x * 2 + 9) * CHANNELS + j]; sum4 = sum4 < value ? value : sum4; }
        { const Sum value = (Sum)lines[0][(x * 2 + 11) * CHANNELS + j]; sum5 = sum5 < value ? value : sum5; }
        { const Sum value = (Sum)lines[0][(x * 2 + 13) * CHANNELS + j]; sum6 = sum6 < value ? value : sum6; }
        { const Sum value = (Sum)lines[0][(x * 2 + 15) * CHANNELS + j]; sum7 = sum7 < value ? value : sum7; }
        { const Sum value = (Sum)lines[1][(x * 2) * CHANNELS + j]; sum0 = sum0 < value ? value : sum0; }
        { const Sum value = (Sum)lines[1][(x * 2 + 2) * CHANNELS + j]; sum1 = sum1 < value ? value : sum1; }
        { const Sum value = (Sum)lines[1][(x * 2 + 4) * CHANNELS + j]; sum2 = sum2 < value ? value : sum2; }
        { const Sum value = (Sum)lines[1][(x * 2 + 6) * CHANNELS + j]; sum3 = sum3 < value ? value : sum3; }
        { const Sum value = (Sum)lines[1][(x * 2 + 8) * CHANNELS + j]; sum4 = sum4 < value ? value : sum4; }
        { const Sum value = (Sum)lines[1][(x * 2 + 10) * CHANNELS + j]; sum5 = sum5 < value ? value : sum5; }
        { const Sum value = (Sum)lines[1][(x * 2 + 12) * CHANNELS + j]; sum6 = sum6 < value ? value : sum6; }
        { const Sum value = (Sum)lines[1][(x * 2 + 14) * CHANNELS + j]; sum7 = sum7 < value ? value : sum7; }
        { const Sum value = (Sum)lines[1][(x * 2 + 1) * CHANNELS + j]; sum0 = sum0 < value ? value : sum0; }
        { const Sum value = (Sum)lines[1][(x * 2 + 3) * CHANNELS + j]; sum1 = sum1 < value ? value : sum1; }
        { const Sum value = (Sum)lines[1][(x * 2 + 5) * CHANNELS + j]; sum2 = sum2 < value ? value : sum2; }
        { const Sum value = (Sum)lines[1][(x * 2 + 7) * CHANNELS + j]; sum3 = sum3 < value ? value : sum3; }
        { const Sum value = (Sum)lines[1][(x * 2 + 9) * CHANNELS + j]; sum4 = sum4 < value ? value : sum4; }
        { const Sum value = (Sum)lines[1][(x * 2 + 11) * CHANNELS + j]; sum5 = sum5 < value ? value : sum5; }
        { const Sum value = (Sum)lines[1][(x * 2 + 13) * CHANNELS + j]; sum6 = sum6 < value ? value : sum6; }
        { const Sum value = (Sum)lines[1][(x * 2 + 15) * CHANNELS + j]; sum7 = sum7 < value ? value : sum7; }
        finish(o, row * OUT_WIDTH + x + 0, j, sum0);
        finish(o, row * OUT_WIDTH + x + 1, j, sum1);
        finish(o, row * OUT_WIDTH + x + 2, j, sum2);
        finish(o, row * OUT_WIDTH + x + 3, j, sum3);
        finish(o, row * OUT_WIDTH + x + 4, j, sum4);
        finish(o, row * OUT_WIDTH + x + 5, j, sum5);
        finish(o, row * OUT_WIDTH + x + 6, j, sum6);
        finish(o, row * OUT_WIDTH + x + 7, j, sum7);
      }
    }
  }
  return 0;
}
