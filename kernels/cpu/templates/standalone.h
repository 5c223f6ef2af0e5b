// A model compiled by aoe, for $instruction_set. It needs only the C library.
//
// The functions return NULL on success, and otherwise a message, which is not to be freed.
// Tensors are dense and row-major. Several threads may run one model at once.

#ifndef ${prefix}_H
#define ${prefix}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef AOE_TENSOR_INFO
#define AOE_TENSOR_INFO
typedef struct {
  const char *name;
  const char *dtype;  // As numpy names it, such as "float32".
  size_t bytes;
  int rank;
  const int64_t *shape;
} aoe_tensor_info;
#endif

enum { ${prefix}_input_count = $input_count, ${prefix}_output_count = $output_count };
extern const aoe_tensor_info ${prefix}_inputs[], ${prefix}_outputs[];

typedef struct ${prefix}_handle ${prefix}_handle;

// With 0 threads, it takes as many as it was compiled for ($threads), if there are cores for them.
// That ignores a container's CPU quota, so under one, give the number.
const char *${prefix}_open(${prefix}_handle **model, int threads);
const char *${prefix}_run(${prefix}_handle *model, const void *const *inputs, void *const *outputs);
void ${prefix}_close(${prefix}_handle *model);

// If the model has open sizes, `run` and the descriptions above are for the top of each range.
// These two take any shapes within the ranges. Each shape has as many sizes as its tensor's rank.
const char *${prefix}_output_shapes(const int64_t *const *input_shapes, int64_t *const *output_shapes);
const char *${prefix}_run_shaped(${prefix}_handle *model, const void *const *inputs,
    const int64_t *const *input_shapes, void *const *outputs);

#ifdef __cplusplus
}
#endif

#endif
