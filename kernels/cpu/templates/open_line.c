// The windows of the pixels from `inner` to `outer` lie inside the line.
const long inner = ceil_div($left, $stride), outer = least(most(WIDTH + $left - $reach + $stride, 0) / $stride, OUT_WIDTH);
for (long x = 0; x < OUT_WIDTH;)
  if (inner <= x && x < outer && outer - inner >= $pixels && 4 * (outer - x) > $pixels) {
    x = least(x, outer - $pixels);  // The last block overlaps the one before.
$inside
    x += $pixels;
  } else {
    const Element *taps[TAPS_DOWN][$taps];
    UNROLLED for (long tap = 0; tap < $taps; tap++) {
      const long at = x * $stride + tap * $dilation - $left;
      UNROLLED for (long down = 0; down < TAPS_DOWN; down++)
        taps[down][tap] = 0 <= at && at < WIDTH ? lines[down] + at * CHANNELS : padding_pixel;
    }
$alone
    x++;
  }
