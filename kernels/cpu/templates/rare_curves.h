
// More curves with no branch and no library, which only the stages that use one include.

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

// 1 + x is 2^n times a number near 1, whose logarithm is twice the series of atanh.
INLINE float quick_log1p(float x) {
  const float whole = 1 + x, lost = (x - (whole - 1)) / whole;
  const int32_t n = (int32_t)(bits_of(whole) - bits_of(0.70710678f)) >> 23;
  const float near = from_bits(bits_of(whole) - ((uint32_t)n << 23));
  const float s = (near - 1) / (near + 1), square = s * s;
  const float series = ((square * (2.f / 9) + 2.f / 7) * square + 2.f / 5) * square + 2.f / 3;
  const float result = n * 0.69314718f + ((series * square + 2) * s + lost);
  // Compilers make branches of a chain of choices, and then do not vectorise.
  const uint32_t edge = bits_of(x) | -(whole < 0), is_pole = -(whole == 0);
  const uint32_t is_usual = -((whole > 0) & (whole < __builtin_inff()) & (x != 0));
  const uint32_t unusual = (bits_of(-__builtin_inff()) & is_pole) | (edge & ~is_pole);
  return from_bits((bits_of(result) & is_usual) | (unusual & ~is_usual));
}

// The series, about the nearest multiple of an eighth of a turn.
INLINE float quick_atan(float x) {
  const float a = __builtin_fabsf(x);
  const int is_steep = a > 2.4142136f, is_flat = a < 0.41421356f;
  const float t = (is_steep ? -1 : is_flat ? a : a - 1) / (is_steep ? a : is_flat ? 1 : a + 1);
  float series = 0;
  UNROLLED for (int n = 8; n > 0; n--) series = (series + (n % 2 ? -1.f : 1.f) / (2 * n + 1)) * (t * t);
  return __builtin_copysignf((is_steep ? 1.57079633f : is_flat ? 0 : 0.78539816f) + (t + t * series), x);
}
