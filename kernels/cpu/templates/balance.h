
// A sum of a word of A and a word of B would lose the smaller one's digits. So pairs need operands of
// one size: each row and each column of B, and each row of A, is scaled by a power of two.
//
// A panel begins with each column's sum of -b0 b1, and then its scale. A line of A ends with its
// scale, and then its sum of -a0 a1 times that.

enum { LINE = (WORDS + LANES - 1) / LANES * LANES, EXPONENT = 0xff << 23, SUMS_AT_ONCE = 4 };
enum { PAIRED_PANEL = 2 * PANEL + WORDS * STEP, SAMPLING = WORDS < 256 ? 1 : 7 };

// What a line of A needs of its B: the scale of each word, and -0.5 for each word of a pair.
typedef struct { float scales[LINE], halves[LINE]; } Balance;

INLINE int has_pairs(const Balance *balance) { return balance->halves[0] != 0; }

// The power of two next below a number, or 0 if that is subnormal. Its inverse is a normal number too.
INLINE float power_below(float x) { return from_bits(least(bits_of(x) & EXPONENT, 253 << 23)); }
INLINE float inverse_of(float power) { return power ? from_bits((254 << 23) - bits_of(power)) : 0; }

INLINE void read_words(const Word *panel, long k, float *words) {
  UNROLLED for (int v = 0; v < VECTORS; v++)
    ((Words *)words)[v] = vector_at(panel + 2 * PANEL + k * STEP + v * (STEP / VECTORS));
}

// A pair errs by a share of its whole line, even where its weights are zero. A filter bank or a
// selection must keep small results beside large ones, so a matrix with many gaps has no pairs.
static void unpair_if_sparse(Word *panels, long count, Balance *balance) {
  long gaps = 0, weights = 0;
  float words[PANEL];
  for (Word *panel = panels; panel < panels + count * PAIRED_PANEL; panel += PAIRED_PANEL) {
    int32_t small[PANEL] = {0}, depth = 0;
    for (long k = 0; k < WORDS; k += SAMPLING) {
      if (!balance->scales[k]) continue;
      read_words(panel, k, words), depth++;
      VECTORISED for (long j = 0; j < PANEL; j++) small[j] += __builtin_fabsf(words[j]) < 1.f / 256;
    }
    for (long j = 0; j < PANEL; j++)
      if (panel[PANEL + j]) gaps += small[j], weights += depth;
  }
  if (5 * gaps < weights) return;
  __builtin_memset(balance->halves, 0, sizeof balance->halves);
  for (long p = 0; p < count; p++) __builtin_memset(panels + p * PAIRED_PANEL, 0, PANEL * sizeof(Word));
}

static void balance_weights(Word *panels, long count, Balance *balance) {
  float words[PANEL], *scales = balance->scales;
  __builtin_memset(balance, 0, sizeof *balance);
  for (Word *panel = panels; panel < panels + count * PAIRED_PANEL; panel += PAIRED_PANEL)
    for (long k = 0; k < WORDS; k++) {
      int32_t largest = bits_of(scales[k]);
      read_words(panel, k, words);
      for (long j = 0; j < PANEL; j++) {
        const int32_t exponent = bits_of(words[j]) & EXPONENT, finite = exponent == EXPONENT ? 0 : exponent;
        largest = finite > largest ? finite : largest;
      }
      scales[k] = power_below(from_bits(largest));
    }
  // Every other pair changes a sign, or operands that are mostly positive would make its sums grow.
  for (long k = 0; k < WORDS - WORDS % 6; k++) {
    balance->halves[k] = k % 6 < 4 ? -0.5f : 0;
    scales[k] *= k % 6 ? 1 : -1;
  }

  for (Word *panel = panels; panel < panels + count * PAIRED_PANEL; panel += PAIRED_PANEL) {
    double squares[PANEL] = {0}, products[PANEL] = {0};
    float inverses[PANEL], before[PANEL] = {0};
    for (long k = 0; k < WORDS; k++) {
      const float inverse = scales[k] ? 1 / scales[k] : 0;
      read_words(panel, k, words);
      VECTORISED for (long j = 0; j < PANEL; j++) squares[j] += (double)(words[j] * inverse) * (words[j] * inverse);
    }
    for (long j = 0; j < PANEL; j++)
      inverses[j] = inverse_of(panel[PANEL + j] = power_below(__builtin_sqrt(squares[j] / WORDS)));
    for (long k = 0; k < WORDS; k++) {
      const float inverse = scales[k] ? 1 / scales[k] : 0;
      $b_type *packed = (void *)(panel + 2 * PANEL + k * STEP);
      read_words(panel, k, words);
      VECTORISED for (long j = 0; j < PANEL; j++) words[j] = words[j] * inverse * inverses[j];
      VECTORISED for (long j = 0; j < PANEL; j++) packed[j] = $as_b;
      if (k % 2 && balance->halves[k])
        VECTORISED for (long j = 0; j < PANEL; j++) products[j] += (double)words[j] * before[j];
      __builtin_memcpy(before, words, sizeof words);
    }
    for (long j = 0; j < PANEL; j++) panel[j] = -products[j];
  }
  unpair_if_sparse(panels, count, balance);
}

// Returns a power of two near the root of the mean square of a line, or else near its largest word.
INLINE float scale_of_line(const Sums *line, const Sums *scales) {
  Sums squares[SUMS_AT_ONCE] = {0};
  for (long k = 0; k < LINE / LANES; k += SUMS_AT_ONCE)
    UNROLLED for (int i = 0; i < SUMS_AT_ONCE; i++)
      if (LINE / LANES % SUMS_AT_ONCE == 0 || k + i < LINE / LANES) {
        const Sums scaled = line[k + i] * scales[k + i];
        squares[i] += scaled * scaled;
      }
  const float mean = sum_of_lanes(squares[0] + squares[1] + (squares[2] + squares[3])) * (1.f / WORDS);
  if (__builtin_expect(1e-30f < mean && mean < 1e30f, 1)) return from_bits((bits_of(mean) + (127 << 23)) / 2 & EXPONENT);
  int32_t largest = 0;
  for (long k = 0; k < LINE; k++) {
    const int32_t exponent = bits_of(((const float *)line)[k] * ((const float *)scales)[k]) & EXPONENT;
    largest = exponent > largest ? exponent : largest;
  }
  return power_below(from_bits(largest));
}

// The source may be the line itself. It must be, unless its words fill whole vectors.
INLINE void balance_line(const Word *source, Word *line, const Balance *balance) {
  const Sums *from = (const Sums *)source, *scales = (const Sums *)balance->scales;
  for (long k = WORDS; k < LINE; k++) line[k] = 0;
  const float scale = scale_of_line(from, scales), inverse = inverse_of(scale);
  Sums products[SUMS_AT_ONCE] = {0};
  for (long k = 0; k < LINE / LANES; k += SUMS_AT_ONCE)
    UNROLLED for (int i = 0; i < SUMS_AT_ONCE; i++)
      if (LINE / LANES % SUMS_AT_ONCE == 0 || k + i < LINE / LANES) {
        const Sums own = ((Sums *)line)[k + i] = from[k + i] * scales[k + i] * inverse;
        const Sums partner = __builtin_shufflevector(own, own, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14);
        products[i] += own * partner * ((const Sums *)balance->halves)[k + i];
      }
  line[WORDS] = scale;
  line[WORDS + 1] = scale * sum_of_lanes(products[0] + products[1] + (products[2] + products[3]));
}
