// A pool of threads. Each has a share of a job's tasks, and then takes what is left of the others'.
// So no job waits for a thread that is asleep, descheduled, or lost to a fork.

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
  _Alignas(CACHE_LINE) _Atomic uint64_t share;  // The next task, and in the upper half, the end.
  Pool *pool;
  int core;
  pthread_t thread;
} Member;

struct Pool {
  Member *members;  // The first is whichever thread has entered the pool.
  long size;
  pid_t process;
  Job job;
  _Alignas(CACHE_LINE) atomic_long done;
  atomic_int has_failed;
  _Alignas(CACHE_LINE) atomic_int is_entered, is_closing, sleepers, callers_core;  // A thread that is starting counts as asleep.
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

// The job is read only after a task is won, and it cannot change until that task is done.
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

// A virtual machine often wakes a thread on the core of its waker, and is slow to part them.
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

// Returns no pool if another thread has it. The caller then works alone.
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

// A thread that cannot be had leaves the pool smaller. With `cores`, member i stays on core i.
static void open_pool(Pool *pool, long size, const int *cores) {
  *pool = (Pool){.members = allocate(size * sizeof(Member)), .process = getpid(), .callers_core = -1,
                 .lock = PTHREAD_MUTEX_INITIALIZER, .bell = PTHREAD_COND_INITIALIZER};
  if (!pool->members) return;
  memset(pool->members, 0, size * sizeof(Member));
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // Signals are for the program's own threads.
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
