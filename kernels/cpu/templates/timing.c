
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

// `cold` has so many bytes to evict for each tensor, and then for the packed weights.
ENGINE_API double aoe_time(Engine *engine, void *const *tensors, long tensor_count, const int64_t *cold) {
  Desk *desk = take_desk(engine);
  if (!desk) return NO_MEMORY;
  Pool *pool = enter(&engine->pool);
  for (long i = 0; i <= tensor_count; i++)
    if (cold[i]) evict(i < tensor_count ? tensors[i] : engine->packed, cold[i]);
  for (long spins = 0; pool && pool->sleepers; spins++) wait_a_little(spins);
  const double started = now_us();
  run_kernel(engine, pool, desk, tensors, 0);
  const double us = now_us() - started;
  leave(pool);
  return_desk(engine, desk);
  return us;
}
