
// For very few rows, to dequantize B would take longer than to multiply it. So each row multiplies
// the codes, and a block's sum is then shifted and scaled. Memory is fastest for several streams at
// once, so the groups are cut into STREAMS stretches, and one group of each is read at a time.

enum { FEW_ROWS = $few_rows, STREAMS = $streams, GROUP_VECTORS = GROUP / LANES, LINE = BLOCKS * (BLOCK + 1) };

// A code is masked where it lies, and A makes up for its place. Only the top one, with the sign, moves.
INLINE Sums code_in_place(Bits codes, int c) {
  return as_floats(c == CODES_PER_WORD - 1 ? codes >> c * BITS : codes & (1u << BITS) - 1 << c * BITS);
}

// A line is a row of A that makes up for the codes' places, and then its sum in each block.
INLINE void gather_line(const Operands *o, long row, float *restrict line) {
  static const float places[BLOCK] = {$places};
  gather_row(o, row, line);
  for (long k = DEPTH; k < BLOCKS * BLOCK; k++) line[k] = 0;
  for (long block = 0; block < BLOCKS; block++) {
    Sums total = {0};
    for (long k = 0; k < BLOCK; k += LANES) {
      Sums *own = (Sums *)(line + block * BLOCK + k);
      total += *own, *own *= *(const Sums *)(places + k);
    }
    line[BLOCKS * BLOCK + block] = sum_of_lanes(total);
  }
}

INLINE void multiply_line(const Operands *o, const float *line, const long *groups, float results[][GROUP]) {
  Sums totals[STREAMS][GROUP_VECTORS] = {0};
  for (long index = 0; index < BLOCKS; index++) {
    Sums sums[STREAMS][GROUP_VECTORS];
    UNROLLED for (int s = 0; s < STREAMS; s++)
      UNROLLED for (int v = 0; v < GROUP_VECTORS; v++)
        sums[s][v] = zeros_at(o, groups[s] * BLOCKS + index, v * LANES) * -line[BLOCKS * BLOCK + index];
    for (long word = 0; word < BLOCK_WORDS; word++) {
      Bits codes[STREAMS][GROUP_VECTORS];
      UNROLLED for (int s = 0; s < STREAMS; s++) {
        __builtin_prefetch((const char *)codes_at(o, groups[s] * BLOCKS + index, word, 0) + 1024);
        UNROLLED for (int v = 0; v < GROUP_VECTORS; v++)
          codes[s][v] = *codes_at(o, groups[s] * BLOCKS + index, word, v * LANES);
      }
      UNROLLED for (int c = 0; c < CODES_PER_WORD; c++) {
        const Words spread = line[index * BLOCK + word * CODES_PER_WORD + c] - (Words){0};
        UNROLLED for (int s = 0; s < STREAMS; s++)
          UNROLLED for (int v = 0; v < GROUP_VECTORS; v++)
            sums[s][v] = add_products(sums[s][v], spread, code_in_place(codes[s][v], c));
      }
    }
    UNROLLED for (int s = 0; s < STREAMS; s++) {
      __builtin_prefetch($scales + (groups[s] * BLOCKS + index + 8) * GROUP);
      UNROLLED for (int v = 0; v < GROUP_VECTORS; v++)
        totals[s][v] += sums[s][v] * scales_at(o, groups[s] * BLOCKS + index, v * LANES);
    }
  }
  UNROLLED for (int s = 0; s < STREAMS; s++)
    UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) ((Sums *)results[s])[v] = totals[s][v];
}

int STAGE(void *const *addresses, const Blocks *blocks, Word *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  if (last_row - first_row > FEW_ROWS)
    return $multiplies_panels && multiply_panels(addresses, blocks, scratch, first_row, last_row, first_column, last_column);
  const Operands operands = operands_at(addresses), *o = &operands;
  const long first = first_column / GROUP, last = ceil_div(last_column, GROUP);
  const long stretch = ceil_div(last - first, STREAMS);
  for (long row = first_row; row < last_row; row++) gather_line(o, row, scratch + (row - first_row) * LINE);

  for (long done = 0; done < stretch; done++) {
    long groups[STREAMS];
    UNROLLED for (int s = 0; s < STREAMS; s++) groups[s] = least(first + s * stretch + done, last - 1);
    for (long row = first_row; row < last_row; row++) {
      float results[STREAMS][GROUP];
      multiply_line(o, scratch + (row - first_row) * LINE, groups, results);
      for (long s = 0, group = first + done; group < last; s++, group += stretch) {
        const long count = COLUMNS % GROUP ? least(GROUP, COLUMNS - group * GROUP) : GROUP;
        VECTORISED for (long j = 0; j < count; j++) finish(o, row, group * GROUP + j, results[s][j]);
      }
    }
  }
  return 0;
}
