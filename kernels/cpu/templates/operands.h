
typedef struct {
$fields
} Operands;

INLINE Operands operands_at(void *const *addresses) {
  return (Operands){$values};
}
