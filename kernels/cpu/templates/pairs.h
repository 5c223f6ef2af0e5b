
// Winograd's inner product has one multiplication for two products:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for each row and once for each column. A processor whose
// adders are apart from its multipliers then keeps both busy, if a plain product follows each pair.
// So of every six words, the first four are pairs.

INLINE Words added(Words a, Words b) {
  Words sum;
  __asm__ volatile("vaddps %2, %1, %0" : "=v"(sum) : "v"(a), "v"(b));
  return sum;
}

INLINE void accumulate_six(const Operands *o, const int rows, Sums sums[][VECTORS], const Word *a, const Word *b) {
  UNROLLED for (int half = 0; half < 2; half++) {
    const int words[3] = {2 * half, 2 * half + 1, 4 + half};
    Words panel[3][VECTORS];
    UNROLLED for (int i = 0; i < 3; i++)
      UNROLLED for (int v = 0; v < VECTORS; v++) panel[i][v] = vector_at(b + words[i] * STEP + v * (STEP / VECTORS));
    UNROLLED for (int r = 0; r < rows; r++) {
      const int far = (r + rows / 2) % rows;  // Its plain products do not wait for this row's pairs.
      Words spread[3];
      UNROLLED for (int i = 0; i < 3; i++) spread[i] = a[(i < 2 ? r : far) * A_STRIDE + words[i]] - (Words){0};
      UNROLLED for (int v = 0; v < VECTORS; v++) {
        const Words left = added(spread[0], panel[1][v]), right = added(spread[1], panel[0][v]);
        sums[far][v] = add_products(sums[far][v], spread[2], panel[2][v]);
        sums[r][v] = add_products(sums[r][v], left, right);
      }
    }
  }
}
