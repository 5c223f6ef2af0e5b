
// The sine and the cosine of any float, with no branch and no library, so that loops are vectorised.

// The angle's fraction of a turn, from -1/2 to 1/2. Each piece of 1 / (2 pi) has 29 bits, so its
// product with a float is exact, and whole turns drop out with no loss however large the angle is.
INLINE double turns_of(float angle) {
  const double pieces[] = {0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                           0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c4p-150};
  double turns = 0;
  UNROLLED for (int i = 0; i < 6; i++) turns += angle * pieces[i] - __builtin_rint(angle * pieces[i]);
  return turns - __builtin_rint(turns);
}

// Taylor's series, for up to a quarter of a turn.
INLINE float sine_of_turns(double turns) {
  const double x = turns * 6.283185307179586, square = x * x;
  double sum = 1. / 6227020800;
  sum = sum * square - 1. / 39916800;
  sum = sum * square + 1. / 362880;
  sum = sum * square - 1. / 5040;
  sum = sum * square + 1. / 120;
  sum = sum * square - 1. / 6;
  return x + x * square * sum;
}

INLINE float quick_sin(float x) {
  const double turns = turns_of(__builtin_fabsf(x)), size = __builtin_fabs(turns), rest = 0.5 - size;
  const float sine = sine_of_turns(__builtin_copysign(size < rest ? size : rest, turns));
  return from_bits(bits_of(sine) ^ (bits_of(x) & 0x80000000));
}

INLINE float quick_cos(float x) { return sine_of_turns(0.25 - __builtin_fabs(turns_of(x))); }
