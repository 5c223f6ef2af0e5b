
// The fastest that one thread can multiply, and read.

enum { CHAINS = 12, STREAMS = 8 };
typedef float Floats __attribute__((vector_size($vector_bytes), aligned(1)));

float multiply_adds(long rounds, float factor) {
  Floats sums[CHAINS], total = {0};
  UNROLLED for (int c = 0; c < CHAINS; c++) sums[c] = total + (float)c;
  for (; rounds; rounds--) UNROLLED for (int c = 0; c < CHAINS; c++) sums[c] = sums[c] * factor + factor;
  UNROLLED for (int c = 0; c < CHAINS; c++) total += sums[c];
  return total[0] + total[1];
}

float read_bytes(const Floats *memory, long bytes) {
  const long count = bytes / sizeof(Floats) / STREAMS;
  Floats sums[STREAMS] = {0};
  for (long i = 0; i < count; i++) UNROLLED for (int s = 0; s < STREAMS; s++) sums[s] += memory[s * count + i];
  UNROLLED for (int s = 1; s < STREAMS; s++) sums[0] += sums[s];
  return sums[0][0];
}
