
// Times one kernel as a model would meet it: the threads awake, and the weights not in any cache.

#ifdef __x86_64__
#include <cpuid.h>

static void evict(const char *bytes, long count) {
  unsigned a, features = 0, c, d;
  __get_cpuid_count(7, 0, &a, &features, &c, &d);
  for (long at = 0; at < count; at += CACHE_LINE)
    if (features & bit_CLFLUSHOPT)
      __asm__ volatile("clflushopt %0" ::"m"(bytes[at]));
    else
      __asm__ volatile("clflush %0" ::"m"(bytes[at]));
  __asm__ volatile("mfence" ::: "memory");
}
#else
static void evict(const char *bytes, long count) {
  for (long at = 0; at < count; at += CACHE_LINE) __asm__ volatile("dc civac, %0" ::"r"(bytes + at));
  __asm__ volatile("dsb ish" ::: "memory");
}
#endif

static double thread_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

// `cold` has so many bytes to evict for each tensor, and then for the packed weights.
ENGINE_API double aoe_time(Engine *engine, void *const *tensors, long tensor_count, const int64_t *cold) {
  Desk *desk = take_desk(engine);
  if (!desk) return NO_MEMORY;
  Pool *pool = enter(&engine->pool);
  for (long i = 0; i <= tensor_count; i++)
    if (cold[i]) evict(i < tensor_count ? tensors[i] : engine->packed, cold[i]);
  for (long spins = 0; pool && pool->sleepers; spins++) wait_a_little(spins);
  const double used_before = thread_us(), started = now_us();
  const int status = run_kernel(engine, pool, desk, tensors, 0);
  double us = now_us() - started;
  // A lone thread's processor time is less only if another program took its core meanwhile.
  const double used = thread_us() - used_before;
  if (!pool && 0 < used && used < us) us = used;
  leave(pool);
  return_desk(engine, desk);
  return status == NO_MEMORY ? NO_MEMORY : us;
}
