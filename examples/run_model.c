// Runs a compiled model with no Python. Each argument is a file of raw elements: first the model's
// inputs, which are read, and then its outputs, which are written.
//
//   aoe compile --model resnet50.onnx --soc_version cpu --output model --shared_library
//   cc -I. examples/run_model.c ./model.so -o run_model
//   ./run_model image.bin logits.bin

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void require(int holds, const char *subject, const char *problem) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

int main(int count, char **paths) {
  enum { INPUTS = aoe_model_input_count, OUTPUTS = aoe_model_output_count };
  require(count == 1 + INPUTS + OUTPUTS, paths[0], "name a file for each input and each output");

  void *tensors[INPUTS + OUTPUTS];
  for (int i = 0; i < INPUTS + OUTPUTS; i++) {
    const aoe_tensor_info *info = i < INPUTS ? &aoe_model_inputs[i] : &aoe_model_outputs[i - INPUTS];
    printf("%s: %zu bytes of %s\n", info->name, info->bytes, info->dtype);
    require((tensors[i] = malloc(info->bytes)) != NULL, info->name, "out of memory");
    if (i >= INPUTS) continue;
    FILE *file = fopen(paths[1 + i], "rb");
    require(file && fread(tensors[i], 1, info->bytes, file) == info->bytes && fgetc(file) == EOF,
            paths[1 + i], "cannot read it, or it has another size");
    fclose(file);
  }

  aoe_model_handle *model;
  const char *error = aoe_model_open(&model, 0);
  if (!error) error = aoe_model_run(model, (const void *const *)tensors, tensors + INPUTS);
  aoe_model_close(model);
  require(!error, paths[0], error);

  for (int i = 0; i < OUTPUTS; i++) {
    const char *path = paths[1 + INPUTS + i];
    const size_t bytes = aoe_model_outputs[i].bytes;
    FILE *file = fopen(path, "wb");
    require(file && fwrite(tensors[INPUTS + i], 1, bytes, file) == bytes && !fclose(file), path,
            "cannot write it");
  }
  for (int i = 0; i < INPUTS + OUTPUTS; i++) free(tensors[i]);
  return 0;
}
