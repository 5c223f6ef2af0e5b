
// What a C program calls. This part is compiled for any processor, so that it can refuse one.

#pragma GCC visibility push(default)
$header
#pragma GCC visibility pop

#ifdef __x86_64__
#include <cpuid.h>

static int has_bit(unsigned leaf, unsigned subleaf, int in_register, int bit) {
  unsigned r[4];
  return __get_cpuid_count(leaf, subleaf, &r[0], &r[1], &r[2], &r[3]) && r[in_register] >> bit & 1;
}

// The system must also save the wide registers.
static int saves(unsigned state) {
  unsigned low = 0, high;
  if (has_bit(1, 0, 2, 27)) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & state) == state;
}
#else
#include <sys/auxv.h>
#endif

__asm__(".pushsection .rodata\n.balign 4096\nweights: .incbin \"$weights_file\"\n.popsection");
extern const char weights[] __attribute__((visibility("hidden")));

enum Home { NOWHERE, WEIGHTS, ARENA, INPUTS, OUTPUTS };
enum { TENSORS = $tensor_count, KERNELS = $kernel_count, THREADS = $threads, SYMBOLS = $symbol_count };

// `at` counts bytes, or else inputs or outputs.
static const struct { enum Home home; int64_t at, bytes; } homes[TENSORS + 1] = {
$homes
};
static const int64_t output_tensors[] = {$output_tensors};
static const char *const index_faults[KERNELS + 1] = {
$index_faults
};

const aoe_tensor_info ${prefix}_inputs[] = {
$inputs
};
const aoe_tensor_info ${prefix}_outputs[] = {
$outputs
};

typedef struct Frame {
  struct Frame *next;
  Room arena;
  void *tensors[TENSORS + 1];
#if $is_open
  int64_t values[VALUES + 1];
#endif
} Frame;

struct ${prefix}_handle {
  Engine *engine;
  Frame *free_frames;
  pthread_mutex_t lock;
};

static const char no_memory[] = "There is not enough memory for the model.";

static Frame *take_frame(${prefix}_handle *model) {
  pthread_mutex_lock(&model->lock);
  Frame *frame = model->free_frames;
  if (frame) model->free_frames = frame->next;
  pthread_mutex_unlock(&model->lock);
  if (frame || !(frame = calloc(1, sizeof *frame))) return frame;
  if (!has_room(&frame->arena, $arena_bytes)) return free(frame), NULL;
  for (long t = 0; t < TENSORS; t++)
    if (homes[t].home == WEIGHTS || homes[t].home == ARENA)
      frame->tensors[t] = (homes[t].home == ARENA ? frame->arena.at : (char *)weights) + homes[t].at;
  return frame;
}

static void return_frame(${prefix}_handle *model, Frame *frame) {
  pthread_mutex_lock(&model->lock);
  frame->next = model->free_frames, model->free_frames = frame;
  pthread_mutex_unlock(&model->lock);
}

// The pages come from this library's file, so they return if they are read again.
static void release_weight(long tensor) {
  const uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t)weights + homes[tensor].at;
  const uintptr_t first = (start + page - 1) / page * page, last = (start + homes[tensor].bytes) / page * page;
  if (first < last) madvise((void *)first, last - first, MADV_DONTNEED);
}

const char *${prefix}_open(${prefix}_handle **opened, int threads) {
  *opened = NULL;
  if (!($has_instructions))
    return "The model needs $instruction_set, which this processor lacks. Compile it for this one.";
  cpu_set_t cores;
  if (threads < 1) threads = sched_getaffinity(0, sizeof cores, &cores) ? 1 : least(CPU_COUNT(&cores), THREADS);

  ${prefix}_handle *model = malloc(sizeof *model);
  if (!model) return no_memory;
  *model = (${prefix}_handle){.lock = PTHREAD_MUTEX_INITIALIZER};
  Frame *frame = model->free_frames = take_frame(model);
  if (frame) model->engine = aoe_start(&aoe_program, frame->tensors, threads, NULL, release_weight);
  if (!model->engine) return ${prefix}_close(model), no_memory;
  *opened = model;
  return NULL;
}

// Finds the open sizes in the inputs' shapes. Returns a message if those do not suit the model.
static const char *find_sizes(const int64_t *const *shapes, int64_t *symbols) {
$finding
  return NULL;
}

static int64_t output_bytes(long output, const int64_t *symbols) {
  return (const int64_t[]){$output_bytes}[output];
}

const char *${prefix}_output_shapes(const int64_t *const *input_shapes, int64_t *const *shapes) {
  int64_t symbols[SYMBOLS + 1] = {0};
  const char *fault = find_sizes(input_shapes, symbols);
  if (fault) return fault;
$output_shapes
  return NULL;
}

const char *${prefix}_run(${prefix}_handle *model, const void *const *inputs, void *const *outputs) {
  const int64_t *shapes[${prefix}_input_count + 1];
  for (long i = 0; i < ${prefix}_input_count; i++) shapes[i] = ${prefix}_inputs[i].shape;
  return ${prefix}_run_shaped(model, inputs, shapes, outputs);
}

const char *${prefix}_run_shaped(${prefix}_handle *model, const void *const *inputs,
    const int64_t *const *input_shapes, void *const *outputs) {
  int64_t symbols[SYMBOLS + 1] = {0};
  const char *fault = find_sizes(input_shapes, symbols);
  if (fault) return fault;
  Frame *frame = take_frame(model);
  if (!frame) return no_memory;
#if $is_open
  if (!has_room(&frame->arena, aoe_lay_out(symbols, frame->values, NULL, frame->tensors)))
    return return_frame(model, frame), no_memory;
  aoe_lay_out(symbols, frame->values, frame->arena.at, frame->tensors);
#endif
  for (long t = 0; t < TENSORS; t++)
    if (homes[t].home == INPUTS || homes[t].home == OUTPUTS)
      frame->tensors[t] = homes[t].home == INPUTS ? (void *)inputs[homes[t].at] : outputs[homes[t].at];
  const long status = aoe_execute(model->engine, frame->tensors, 0, KERNELS, NULL);
  // An output may be an input, a weight or another output.
  for (long i = 0; !status && i < ${prefix}_output_count; i++)
    if (frame->tensors[output_tensors[i]] != outputs[i])
      memcpy(outputs[i], frame->tensors[output_tensors[i]], output_bytes(i, symbols));
  return_frame(model, frame);
  return status == NO_MEMORY ? no_memory : index_faults[status];
}

void ${prefix}_close(${prefix}_handle *model) {
  if (!model) return;
  if (model->engine) aoe_stop(model->engine);
  for (Frame *frame; (frame = model->free_frames); free(frame->arena.at), free(frame)) model->free_frames = frame->next;
  free(model);
}
