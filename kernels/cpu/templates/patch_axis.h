
enum {
  OUT_$AXIS = $out,
  SIDE_$AXIS = $side,
  TAPS_$AXIS = $taps,
  STRIDE_$AXIS = $stride,
  DILATION_$AXIS = $dilation,
  SPACING_$AXIS = $spacing,  // So many patches are interleaved.
};

#define BEFORE_$AXIS ($before)
#define PIXELS_$AXIS ($pixels)
#define RESULTS_$AXIS ($results)
#define PATCHES_$AXIS (ceil_div(RESULTS_$AXIS, OUT_$AXIS * SPACING_$AXIS) * SPACING_$AXIS)

static const float weight_transform_$axis[SIDE_$AXIS][TAPS_$AXIS] = {$weight_transform};

INLINE long first_result_$axis(long patch) {
  return patch / SPACING_$AXIS * SPACING_$AXIS * OUT_$AXIS + patch % SPACING_$AXIS;
}

INLINE void to_points_$axis(const $source *const *from, Point *restrict to, long stride) {
  VECTORISED for (long j = 0; j < CHUNK; j++) {
$to_points
  }
}

INLINE void to_results_$axis(const Total *restrict from, long from_stride, Total *restrict to, long stride) {
  VECTORISED for (long j = 0; j < PANEL; j++) {
$to_results
  }
}
