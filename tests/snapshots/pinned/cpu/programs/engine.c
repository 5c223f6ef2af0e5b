typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define VECTORISED _Pragma("omp simd")
INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long ceil_div(long a, long b) { return (a + b - 1) / b; }
typedef struct { long size; uint64_t inverse; } Divisor;
INLINE Divisor divisor_of(long size) { return (Divisor){size, size ? ~0ul / size : 0}; }
INLINE long quotient(long a, Divisor b) { return (unsigned __int128)(uint64_t)(a + 1) * b.inverse >> 64; }
INLINE long modulo(long a, Divisor b) { return a - quotient(a, b) * b.size; }
INLINE uint32_t bits_of(float x) { return (union { float x; uint32_t bits; }){x}.bits; }
INLINE float from_bits(uint32_t bits) { return (union { uint32_t bits; float x; }){bits}.x; }
INLINE float quick_exp(float x) {
  const float rounder = 0x1.8p23f, lowest = -86.6f;
  float capped = x > 89 ? 89 : x;
  float shifted = capped * 1.44269504f + rounder, n = shifted - rounder;
  float r = capped - n * 0.693359375f + n * 2.12194440e-4f;
  float square = r * r, high = square * (2.f / 720) + (r * (2.f / 120) + 2.f / 24);
  float twice = high * (square * square) + ((r * (2.f / 6) + 1) * square + (r * 2 + 2));
  float result = twice * from_bits((bits_of(shifted) + 126) << 23);
  return x < lowest ? 0 : result;
}
INLINE float quick_sigmoid(float x) { return 1 / (1 + quick_exp(-x)); }
INLINE float quick_tanh(float x) {
  float square = x * x, far = 1 - 2 / (quick_exp(2 * x) + 1);
  float near = x + x * square * (square * (2.f / 15) - 1.f / 3);
  return square < 0.01f ? near : far;
}
INLINE float quick_erf(float x) {
  float a = __builtin_fabsf(x), square = x * x;
  float high = square * 0.0000430638f + (a * 0.0002765672f + 0.0001520143f);
  float low = (a * 0.0092705272f + 0.0422820123f) * square + (a * 0.0705230784f + 1);
  float p = high * (square * square) + low;
  p *= p, p *= p, p *= p, p *= p;
  float near = a * (1.12837917f - 0.37612639f * square), far = 1 - 1 / p;
  return __builtin_copysignf(a < 0.08f ? near : far, x);
}
INLINE float saturated(float x, float low, float high) {
  const float rounder = 0x1.8p23f;
  x = x > low ? x : low;
  if (high > 0xffff) return __builtin_rintf(x < high ? x : high);
  const int32_t whole = bits_of(x + rounder) - bits_of(rounder), limit = high;
  return whole < limit ? whole : limit;
}
INLINE uint16_t to_bfloat16(float x) {
  uint32_t bits = bits_of(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
enum { CACHE_LINE = 64, HUGE_PAGE = 1 << 21, SPINS_BEFORE_YIELDING = 2048, LINGER_US = 1000 };
typedef struct {
  int (*run)(const void *context, long task, long member);
  const void *context;
  long tasks;
} Job;
typedef struct Pool Pool;
typedef struct {
  _Alignas(CACHE_LINE) _Atomic uint64_t share;
  Pool *pool;
  int core;
  pthread_t thread;
} Member;
struct Pool {
  Member *members;
  long size;
  pid_t process;
  Job job;
  _Alignas(CACHE_LINE) atomic_long done;
  atomic_int has_failed;
  _Alignas(CACHE_LINE) atomic_int is_entered, is_closing, sleepers, callers_core;
  pthread_mutex_t lock;
  pthread_cond_t bell;
};
static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}
static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, bytes < HUGE_PAGE / 2 ? CACHE_LINE : HUGE_PAGE, bytes + !bytes)) return NULL;
  if (bytes >= HUGE_PAGE / 2) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}
static void wait_a_little(long spins) {
  if (spins > SPINS_BEFORE_YIELDING) sched_yield();
#ifdef __x86_64__
  __asm__ volatile("pause");
#else
  __asm__ volatile("yield");
#endif
}
static int take_tasks(Pool *pool, long own) {
  int has_worked = 0;
  for (long i = 0; i < pool->size; i++) {
    _Atomic uint64_t *share = &pool->members[(own + i) % pool->size].share;
    for (uint64_t seen = *share; (uint32_t)seen < seen >> 32;)
      if (atomic_compare_exchange_weak(share, &seen, seen + 1)) {
        if (pool->job.run(pool->job.context, (uint32_t)seen, own)) pool->has_failed = 1;
        pool->done++, has_worked = 1, seen = *share;
      }
  }
  return has_worked;
}
static void step_aside(const Pool *pool) {
  const int core = pool->callers_core;
  cpu_set_t allowed, others;
  if (core < 0 || core != sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  others = allowed;
  CPU_CLR(core, &others);
  if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
static void *serve(void *argument) {
  Member *member = argument;
  Pool *pool = member->pool;
  if (member->core >= 0) {
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(member->core, &own);
    sched_setaffinity(0, sizeof own, &own);
  }
  double last_busy = now_us();
  pool->sleepers--;
  for (long spins = 0; !pool->is_closing; spins++) {
    const uint64_t seen = member->share;
    if ((uint32_t)seen < seen >> 32 && take_tasks(pool, member - pool->members)) spins = 0;
    wait_a_little(spins);
    if (spins % 256) continue;
    if (pool->is_entered) last_busy = now_us(), step_aside(pool);
    if (now_us() - last_busy > LINGER_US) {
      pthread_mutex_lock(&pool->lock);
      pool->sleepers++;
      while (!pool->is_entered && !pool->is_closing) pthread_cond_wait(&pool->bell, &pool->lock);
      pool->sleepers--;
      pthread_mutex_unlock(&pool->lock);
      step_aside(pool);
    }
  }
  return NULL;
}
static void ring(Pool *pool) {
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->bell);
  pthread_mutex_unlock(&pool->lock);
}
static Pool *enter(Pool *pool) {
  if (pool->size < 2 || pool->process != getpid() || atomic_exchange(&pool->is_entered, 1)) return NULL;
  pool->callers_core = sched_getcpu();
  if (pool->sleepers) ring(pool);
  return pool;
}
static void leave(Pool *pool) {
  if (pool) pool->is_entered = 0;
}
static int run_job(Pool *pool, Job job) {
  if (!pool || job.tasks == 1) {
    int has_failed = 0;
    for (long task = 0; task < job.tasks; task++) has_failed |= job.run(job.context, task, 0);
    return has_failed;
  }
  pool->job = job, pool->done = 0, pool->has_failed = 0;
  for (long i = 0; i < pool->size; i++) {
    const uint64_t first = job.tasks * i / pool->size, end = job.tasks * (i + 1) / pool->size;
    pool->members[i].share = end << 32 | first;
  }
  take_tasks(pool, 0);
  for (long spins = 0; pool->done < job.tasks; spins++) wait_a_little(spins);
  return pool->has_failed;
}
static void open_pool(Pool *pool, long size, const int *cores) {
  *pool = (Pool){.members = allocate(size * sizeof(Member)), .process = getpid(), .callers_core = -1,
                 .lock = PTHREAD_MUTEX_INITIALIZER, .bell = PTHREAD_COND_INITIALIZER};
  if (!pool->members) return;
  memset(pool->members, 0, size * sizeof(Member));
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pool->size = 1; pool->size < size; pool->size++) {
    Member *member = &pool->members[pool->size];
    member->pool = pool, member->core = cores ? cores[pool->size] : -1;
    pool->sleepers++;
    if (pthread_create(&member->thread, NULL, serve, member)) {
      pool->sleepers--;
      break;
    }
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}
static void close_pool(Pool *pool) {
  const int has_threads = pool->process == getpid();
  pool->is_closing = 1;
  if (has_threads) ring(pool);
  for (long i = 1; has_threads && i < pool->size; i++) pthread_join(pool->members[i].thread, NULL);
  free(pool->members);
}
#ifndef ENGINE_API
#define ENGINE_API __attribute__((visibility("default")))
#endif
enum { FROM_STAGE_BEFORE = -1, FOR_STAGE_AFTER = -2, MOST_STAGES = 3, NO_MEMORY = -1 };
#define OPEN ((int64_t)1 << 62)
typedef int Compute(void *const *addresses, const int64_t *blocks, char *scratch, long first_row,
                    long last_row, long first_column, long last_column);
typedef void Pack(const void *weights, void *packed);
typedef struct { Compute *compute; Pack *pack; } Code;
typedef struct { int64_t code, first_operand, operand_count, packed_operand, packing, rows, row_unit, columns, column_unit, row_parts, column_parts, block_tiles, block_panels, block_words, prefetch, scratch_bytes, workspace_bytes, strip, scratch_at, source_at, result_at, lines, all_lines, line_bytes, stride, before, reach; } Stage;
typedef struct { int64_t first_stage, stage_count, parts, bucket; } Kernel;
typedef struct { int64_t code, tensor, layout, nbytes; } Packing;
typedef struct {
  const Code *codes;
  const Stage *stages;
  const Kernel *kernels;
  const Packing *packings;
  const int64_t *operands;
  int64_t packing_count, packed_bytes, values_tensor;
} Program;
typedef struct { char *at; int64_t bytes; } Room;
typedef struct Desk {
  struct Desk *next;
  Room workspace, scratch[];
} Desk;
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
static Range source_lines(const Stage *stage, Range lines) {
  const long image = lines.first / stage->lines, height = stage[-1].lines;
  const long top = (lines.first - image * stage->lines) * stage->stride - stage->before;
  const long bottom = top + (lines.last - lines.first - 1) * stage->stride + stage->reach;
  return (Range){image * height + least(most(top, 0), height), image * height + least(most(bottom, 0), height)};
}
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
ENGINE_API Engine *aoe_start(const Program *program, void *const *tensors, long threads, const int *cores,
                             void (*on_packed)(long tensor)) {
  return aoe_start_beside(program, tensors, threads, cores, on_packed, NULL);
}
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
