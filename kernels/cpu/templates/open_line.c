// Blocks overlap where they must. A pixel that none of them suits is computed alone.
const long last = OUT_WIDTH - $pixels;
const long last_inside = least(most(WIDTH + $left - $reach + $stride, 0) / $stride - $pixels, last);
for (long next = 0; next < OUT_WIDTH;) {
  long x = next < last ? least(next, last_inside) : last;
  const long start = x * $stride - $left, beyond = start + ($pixels - 1) * $stride + $reach - WIDTH;
  const long gain = (0 < next && next < last ? least(x + $pixels, last) : x + $pixels) - next;
  if (x >= 0 && 4 * gain > $pixels) {
$blocks
  }
  x = next++;
  const Element *taps[TAPS_DOWN][$taps];
  UNROLLED for (long tap = 0; tap < $taps; tap++) {
    const long at = x * $stride + tap * $dilation - $left;
    UNROLLED for (long down = 0; down < TAPS_DOWN; down++)
      taps[down][tap] = 0 <= at && at < WIDTH ? lines[down] + at * CHANNELS : padding_pixel;
  }
$alone
}
