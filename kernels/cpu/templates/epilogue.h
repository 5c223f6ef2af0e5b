
// Takes one sum through the element-wise steps that follow it, and stores the result.
INLINE void finish(const Operands *o, long row, long column, $sum_type sum) {
$body
}

// Fetches the cache lines that `finish` will wait for.
INLINE void touch(const Operands *o, long row, long column) {
$touches
}
