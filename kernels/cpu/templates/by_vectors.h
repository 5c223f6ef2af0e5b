for (long at = 0; at + $lanes <= $length; at += $lanes)
  VECTORISED for (int lane = 0; lane < $lanes; lane++) {
    const long $index = at + lane, place = $index, repeated = 0;
$body
  }
if ($length > $lanes && $length % $lanes) {
  int repeated = $lanes - $length % $lanes;
  __asm__("" : "+r"(repeated));  // If it knew this, GCC might branch on it, and not vectorise.
  VECTORISED for (int lane = 0; lane < $lanes; lane++) {
    const long $index = $length - $lanes + lane, place = $index + repeated;
$body
  }
}
if ($length < $lanes)
  for (int lane = 0; lane < $length; lane++) {
    const long $index = lane, place = lane, repeated = 0;
$body
  }
