
typedef float Quad __attribute__((vector_size(16)));

INLINE float sum_of_lanes(Sums sums) {
  const union { Sums whole; Quad quads[LANES / 4]; } parts = {sums};
  Quad total = parts.quads[0];
  UNROLLED for (int i = 1; i < LANES / 4; i++) total += parts.quads[i];
  total += __builtin_shufflevector(total, total, 2, 3, 0, 1);
  return total[0] + total[1];
}
