
// A tile of sums in registers: its sizes, its types, and how it multiplies.
//
// A word holds as many elements as one instruction multiplies into a sum. Rows of A are A_STRIDE
// words apart. A panel of B has PANEL words for each word of depth, in the room of STEP.

enum {
  TILE_ROWS = $tile_rows,
  VECTORS = $tile_vectors,
  LANES = $lanes,
  PANEL = VECTORS * LANES,
  STEP = $step,
  SHORT_ROWS = $short_rows,  // There is code for tiles of up to so many rows, beside the two largest.
  PAIRS = $pairs,
  UNROLL = $unroll,
  PREFETCHES = $prefetches,  // In each unrolled step.
  CACHE_LINE = 64,
};

#define WORDS ($words)
#define A_STRIDE ($a_stride)

typedef $sum_type Sum;
typedef $word_type Word __attribute__((aligned(1)));
typedef Sum Sums __attribute__((vector_size(LANES * sizeof(Sum)), aligned(1)));
typedef $word_type Words __attribute__((vector_size(LANES * sizeof(Sum)), aligned(1)));
typedef uint32_t Bits __attribute__((vector_size(LANES * 4), aligned(1)));
typedef uint16_t Halves __attribute__((vector_size(LANES * 2), aligned(1)));

INLINE Words vector_at(const Word *b) {
  Words vector;
  $load_b
  return vector;
}

INLINE Sums add_products(Sums sums, Words a, Words b) {
  $add_products
  return sums;
}
