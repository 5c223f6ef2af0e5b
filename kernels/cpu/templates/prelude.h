// What every stage starts with. System headers would take longer to compile than the stage does.

typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define VECTORISED _Pragma("omp simd")

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long ceil_div(long a, long b) { return (a + b - 1) / b; }

// An open size that others are divided by. A multiplication is exact while their product fits.
typedef struct { long size; uint64_t inverse; } Divisor;

INLINE Divisor divisor_of(long size) { return (Divisor){size, size ? ~0ul / size : 0}; }
INLINE long quotient(long a, Divisor b) { return (unsigned __int128)(uint64_t)(a + 1) * b.inverse >> 64; }
INLINE long modulo(long a, Divisor b) { return a - quotient(a, b) * b.size; }

INLINE uint32_t bits_of(float x) { return (union { float x; uint32_t bits; }){x}.bits; }
INLINE float from_bits(uint32_t bits) { return (union { uint32_t bits; float x; }){bits}.x; }

// The curves have no branches and call no library, so that loops over them become vector code.
// Their polynomials are in halves that do not wait for each other.

// Results under 2.5e-38 are 0: subnormal ones are slow on many processors.
INLINE float quick_exp(float x) {
  const float rounder = 0x1.8p23f, lowest = -86.6f;
  float capped = x > 89 ? 89 : x;
  float shifted = capped * 1.44269504f + rounder, n = shifted - rounder;
  float r = capped - n * 0.693359375f + n * 2.12194440e-4f;
  float square = r * r, high = square * (2.f / 720) + (r * (2.f / 120) + 2.f / 24);
  float twice = high * (square * square) + ((r * (2.f / 6) + 1) * square + (r * 2 + 2));
  float result = twice * from_bits((bits_of(shifted) + 126) << 23);
  return x < lowest ? 0 : result;
}

INLINE float quick_sigmoid(float x) { return 1 / (1 + quick_exp(-x)); }

INLINE float quick_tanh(float x) {
  float square = x * x, far = 1 - 2 / (quick_exp(2 * x) + 1);
  float near = x + x * square * (square * (2.f / 15) - 1.f / 3);
  return square < 0.01f ? near : far;
}

// Abramowitz and Stegun 7.1.28, and the series near 0, where that one cancels.
INLINE float quick_erf(float x) {
  float a = __builtin_fabsf(x), square = x * x;
  float high = square * 0.0000430638f + (a * 0.0002765672f + 0.0001520143f);
  float low = (a * 0.0092705272f + 0.0422820123f) * square + (a * 0.0705230784f + 1);
  float p = high * (square * square) + low;
  p *= p, p *= p, p *= p, p *= p;
  float near = a * (1.12837917f - 0.37612639f * square), far = 1 - 1 / p;
  return __builtin_copysignf(a < 0.08f ? near : far, x);
}

// To the nearest integer within the limits, and ties to even. For narrow limits, an addition rounds,
// and leaves bits that can be compared as integers, which is far less vector code.
INLINE float saturated(float x, float low, float high) {
  const float rounder = 0x1.8p23f;
  x = x > low ? x : low;
  if (high > 0xffff) return __builtin_rintf(x < high ? x : high);
  const int32_t whole = bits_of(x + rounder) - bits_of(rounder), limit = high;
  return whole < limit ? whole : limit;
}

// To the nearest, and ties to even.
INLINE uint16_t to_bfloat16(float x) {
  uint32_t bits = bits_of(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
