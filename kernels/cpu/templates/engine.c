
// Runs a program: a table of kernels, each of one or more stages. `program.py` explains the fields.
// Compiled models hold this code, so Python must always be able to call its `aoe_` functions.

#ifndef ENGINE_API
#define ENGINE_API __attribute__((visibility("default")))
#endif

enum { FROM_STAGE_BEFORE = -1, FOR_STAGE_AFTER = -2, MOST_STAGES = 3, NO_MEMORY = -1 };

// In a table, OPEN + n stands for the nth of the values that a run works out from its open sizes.
#define OPEN ((int64_t)1 << 62)

typedef int Compute(void *const *addresses, const int64_t *blocks, char *scratch, long first_row,
                    long last_row, long first_column, long last_column);
typedef void Pack(const void *weights, void *packed);

typedef struct { Compute *compute; Pack *pack; } Code;
typedef struct { int64_t $stage_fields; } Stage;
typedef struct { int64_t $kernel_fields; } Kernel;
typedef struct { int64_t $packing_fields; } Packing;

typedef struct {
  const Code *codes;
  const Stage *stages;
  const Kernel *kernels;
  const Packing *packings;
  const int64_t *operands;
  int64_t $size_fields;
} Program;

typedef struct { char *at; int64_t bytes; } Room;

// The scratch memory of one call, so that several can run at once. It grows as kernels need it.
typedef struct Desk {
  struct Desk *next;
  Room workspace, scratch[];  // There is scratch for each member of the pool.
} Desk;

// Where a packing's weights come from, and where they are: in its own engine, or in another.
typedef struct { const void *source; char *at; int is_own; } Packed;

typedef struct {
  Pool pool;
  const Program *program;
  char *packed;
  Packed *packings;
  Desk *free_desks;
  pthread_mutex_t lock;
} Engine;

typedef struct {
  const Engine *engine;
  void *const *tensors;
  const int64_t *values;
  const Desk *desk;
  const Kernel *kernel;
  const Stage *stage;
} Call;

typedef struct { long first, last; } Range;

static long least(long a, long b) { return a < b ? a : b; }
static long most(long a, long b) { return a > b ? a : b; }

static int64_t value_of(int64_t cell, const int64_t *values) { return cell < OPEN ? cell : values[cell - OPEN]; }

static void resolve(void *to, const void *row, size_t bytes, const int64_t *values) {
  for (size_t i = 0; i < bytes / sizeof(int64_t); i++) ((int64_t *)to)[i] = value_of(((const int64_t *)row)[i], values);
}

static Range part_of(long extent, long unit, long parts, long part) {
  const long units = (extent + unit - 1) / unit;
  return (Range){units * part / parts * unit, least(units * (part + 1) / parts * unit, extent)};
}

static int compute(const Call *call, const Stage *stage, void *before, void *after, char *scratch,
                   Range rows, Range columns, int is_resumed) {
  if (rows.first >= rows.last || columns.first >= columns.last) return 0;
  const Program *program = call->engine->program;
  void *addresses[stage->operand_count];
  for (long i = 0; i < stage->operand_count; i++) {
    const long tensor = program->operands[stage->first_operand + i];
    addresses[i] = i == stage->packed_operand      ? call->engine->packings[stage->packing].at
                   : tensor == FROM_STAGE_BEFORE ? before
                   : tensor == FOR_STAGE_AFTER   ? after
                   : tensor >= OPEN              ? (void *)call->values[tensor - OPEN]
                                                 : call->tensors[tensor];
  }
  const int64_t blocks[] = {stage->block_tiles, stage->block_panels, stage->block_words, stage->prefetch, is_resumed};
  return program->codes[stage->code].compute(addresses, blocks, scratch, rows.first, rows.last,
                                             columns.first, columns.last);
}

static int run_part_of_stage(const void *context, long task, long member) {
  const Call *call = context;
  const Stage *stage = call->stage;
  Range rows = part_of(stage->rows, stage->row_unit, stage->row_parts, task / stage->column_parts);
  Range columns = part_of(stage->columns, stage->column_unit, stage->column_parts, task % stage->column_parts);
  char *workspace = call->desk->workspace.at;
  return compute(call, stage, workspace + stage->source_at, workspace + stage->result_at,
                 call->desk->scratch[member].at, rows, columns, 0);
}

// The lines of the stage before that some lines of one image need.
static Range source_lines(const Stage *stage, Range lines) {
  const long image = lines.first / stage->lines, height = stage[-1].lines;
  const long top = (lines.first - image * stage->lines) * stage->stride - stage->before;
  const long bottom = top + (lines.last - lines.first - 1) * stage->stride + stage->reach;
  return (Range){image * height + least(most(top, 0), height), image * height + least(most(bottom, 0), height)};
}

// Takes a few lines at a time through all stages, so that what passes between them stays in cache.
static int run_strips(const void *context, long task, long member) {
  const Call *call = context;
  const Stage *stages = call->stage;
  char *scratch = call->desk->scratch[member].at;
  const long last = call->kernel->stage_count - 1, height = stages[last].lines;
  const Range own = part_of(stages[last].all_lines, 1, call->kernel->parts, task);
  Range held[MOST_STAGES] = {0}, needed[MOST_STAGES];
  int has_failed = 0;
  for (long line = own.first; line < own.last; line = needed[last].last) {
    const long end = least(own.last, (line / height + 1) * height);
    needed[last] = (Range){line, least(line + stages->strip, end)};
    for (long s = last; s > 0; s--) needed[s - 1] = source_lines(&stages[s], needed[s]);

    void *before = NULL;
    for (long s = 0; s <= last; s++) {
      const Stage *stage = &stages[s];
      char *window = scratch + stage->result_at;
      const long kept = s < last ? most(held[s].last - needed[s].first, 0) : 0;
      if (kept) memmove(window, window + (needed[s].first - held[s].first) * stage->line_bytes, kept * stage->line_bytes);
      held[s] = needed[s];
      // The stages address whole tensors. This is where one would begin if it were all there.
      void *after = (void *)((uintptr_t)window - needed[s].first * stage->line_bytes);
      const long line_rows = stage->rows / most(stage->all_lines, 1);
      Range rows = {(needed[s].first + kept) * line_rows, needed[s].last * line_rows};
      const int is_resumed = line > own.first && line % height;
      has_failed |= compute(call, stage, before, after, scratch + stage->scratch_at, rows,
                            (Range){0, stage->columns}, is_resumed);
      before = after;
    }
  }
  return has_failed;
}

static int has_room(Room *room, int64_t bytes) {
  if (room->at && bytes <= room->bytes) return 1;
  if (bytes > HUGE_PAGE) bytes = (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
  free(room->at);
  room->at = allocate(bytes), room->bytes = bytes;
  return room->at != NULL;
}

// Returns 0, or NO_MEMORY, or 1 if an index was out of range.
static int run_kernel(const Engine *engine, Pool *pool, Desk *desk, void *const *tensors, long number) {
  const Program *program = engine->program;
  const int64_t *values = program->values_tensor < 0 ? NULL : tensors[program->values_tensor];
  const Kernel *kernel = &program->kernels[number];
  const long count = kernel->stage_count, first = kernel->first_stage + count * value_of(kernel->bucket, values);
  Stage stages[MOST_STAGES];
  resolve(stages, &program->stages[first], count * sizeof(Stage), values);

  if (!has_room(&desk->workspace, stages->workspace_bytes)) return NO_MEMORY;
  for (long member = 0; member < (pool ? pool->size : 1); member++)
    if (!has_room(&desk->scratch[member], stages->scratch_bytes)) return NO_MEMORY;

  Call call = {engine, tensors, values, desk, kernel, stages};
  if (stages->strip) return run_job(pool, (Job){run_strips, &call, kernel->parts});
  for (; call.stage < stages + count; call.stage++)
    if (run_job(pool, (Job){run_part_of_stage, &call, call.stage->row_parts * call.stage->column_parts})) return 1;
  return 0;
}

static void free_desk(const Engine *engine, Desk *desk) {
  for (long member = 0; member < most(engine->pool.size, 1); member++) free(desk->scratch[member].at);
  free(desk->workspace.at), free(desk);
}

static Desk *take_desk(Engine *engine) {
  pthread_mutex_lock(&engine->lock);
  Desk *desk = engine->free_desks;
  if (desk) engine->free_desks = desk->next;
  pthread_mutex_unlock(&engine->lock);
  return desk ? desk : calloc(1, sizeof(Desk) + most(engine->pool.size, 1) * sizeof(Room));
}

static void return_desk(Engine *engine, Desk *desk) {
  pthread_mutex_lock(&engine->lock);
  desk->next = engine->free_desks, engine->free_desks = desk;
  pthread_mutex_unlock(&engine->lock);
}

typedef struct {
  const Engine *engine;
  void (*on_packed)(long tensor);
} Loading;

static int pack_weight(const void *context, long task, long member) {
  const Loading *loading = context;
  const Program *program = loading->engine->program;
  const Packed *packed = &loading->engine->packings[task];
  if (!packed->is_own) return 0;
  program->codes[program->packings[task].code].pack(packed->source, packed->at);
  if (loading->on_packed) loading->on_packed(program->packings[task].tensor);
  return 0;
}

static char *packed_by(Engine *const *others, const void *source, int64_t layout) {
  for (; others && *others; others++)
    for (long i = 0; i < (*others)->program->packing_count; i++)
      if ((*others)->packings[i].source == source && (*others)->program->packings[i].layout == layout)
        return (*others)->packings[i].at;
  return NULL;
}

// As `aoe_start`, but it shares the weights that `others` have packed alike. They must outlive it,
// and their list ends with null.
ENGINE_API Engine *aoe_start_beside(const Program *program, void *const *tensors, long threads, const int *cores,
                                    void (*on_packed)(long tensor), Engine *const *others) {
  Engine *engine = allocate(sizeof *engine);
  Packed *packings = allocate(program->packing_count * sizeof(Packed));
  int64_t bytes = 0;
  for (long i = 0; packings && i < program->packing_count; i++) {
    const void *source = tensors[program->packings[i].tensor];
    char *shared = packed_by(others, source, program->packings[i].layout);
    packings[i] = (Packed){source, shared, !shared};
    bytes += shared ? 0 : program->packings[i].nbytes;
  }
  char *packed = allocate(bytes);
  if (!engine || !packings || !packed) return free(engine), free(packings), free(packed), NULL;
  *engine = (Engine){.program = program, .packed = packed, .packings = packings, .lock = PTHREAD_MUTEX_INITIALIZER};
  for (long i = 0; i < program->packing_count; i++)
    if (packings[i].is_own) packings[i].at = packed, packed += program->packings[i].nbytes;

  open_pool(&engine->pool, threads, cores);
  Pool *pool = enter(&engine->pool);
  run_job(pool, (Job){pack_weight, &(Loading){engine, on_packed}, program->packing_count});
  leave(pool);
  return engine;
}

// Packs the weights, and starts the threads. `on_packed` may be null; so is the result, without memory.
ENGINE_API Engine *aoe_start(const Program *program, void *const *tensors, long threads, const int *cores,
                             void (*on_packed)(long tensor)) {
  return aoe_start_beside(program, tensors, threads, cores, on_packed, NULL);
}

// Runs some kernels, and adds each one's microseconds to `us`, if that is not null.
// Returns 0, or NO_MEMORY, or 1 more than the number of a kernel that met an index out of range.
ENGINE_API long aoe_execute(Engine *engine, void *const *tensors, long first, long last, double *us) {
  Desk *desk = take_desk(engine);
  if (!desk) return NO_MEMORY;
  Pool *pool = enter(&engine->pool);
  long status = 0;
  for (long kernel = first; kernel < last && !status; kernel++) {
    const double started = us ? now_us() : 0;
    if ((status = run_kernel(engine, pool, desk, tensors, kernel)) > 0) status = kernel + 1;
    if (us) us[kernel] += now_us() - started;
  }
  leave(pool);
  return_desk(engine, desk);
  return status;
}

ENGINE_API void aoe_stop(Engine *engine) {
  close_pool(&engine->pool);
  for (Desk *desk; (desk = engine->free_desks); free_desk(engine, desk)) engine->free_desks = desk->next;
  free(engine->packed), free(engine->packings), free(engine);
}
