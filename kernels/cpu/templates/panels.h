
// B in panels: weights when the model is loaded, and anything else as it is multiplied.

INLINE void pack_panel(const Operands *o, const $b_source_type *restrict b, long batch, long first, Word *panel) {
  const long count = least(PANEL, COLUMNS - first);
  if (count < PANEL || DEPTH % PER_WORD || A_SHIFT) __builtin_memset(panel, 0, PANEL_WORDS * sizeof(Word));
  $b_type *restrict packed = (void *)(panel + START_WORDS);
#if $turns_b
  transpose(packed, PANEL, b + $b_batch + first * $b_column_stride, $b_column_stride, count, DEPTH);
#else
  for (long k = 0; k < DEPTH; k++)
    VECTORISED for (long j = 0; j < count; j++) {
      const long column = first + j;
      packed[(k / PER_WORD * PANEL + j) * PER_WORD + k % PER_WORD] = $b_element;
    }
#endif
  for (long k = 0; A_SHIFT && k < DEPTH; k++)
    for (long j = 0; j < count; j++)
      ((Sum *)panel)[j] -= A_SHIFT * packed[(k / PER_WORD * PANEL + j) * PER_WORD + k % PER_WORD];
}

#if $b_is_packed
void PACK(const void *weights, Word *packed) {
  for (long batch = 0; batch < BATCHES; batch++)
    for (long column = 0; column < COLUMNS; column += PANEL, packed += PANEL_WORDS)
      pack_panel(0, weights, batch, column, packed);
#if $pairs
  balance_weights(packed - PANELS * PANEL_WORDS, PANELS, (Balance *)packed);
#endif
}
#endif
