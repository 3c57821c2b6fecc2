// Preloaded into a Python that is linked to libpython, it times what the main thread does without the GIL.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

static void *(*release_gil)(void);
static void (*take_gil)(void *);
static __thread int64_t released, since;

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

__attribute__((constructor)) static void find_originals(void) {
  release_gil = dlsym(RTLD_NEXT, "PyEval_SaveThread");
  take_gil = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
}

// So far, on the calling thread.
double seconds_without_gil(void) { return released / 1e9; }

void *PyEval_SaveThread(void) {
  void *state = release_gil();
  since = nanoseconds();
  return state;
}

void PyEval_RestoreThread(void *state) {
  if (since) released += nanoseconds() - since;
  since = 0;
  take_gil(state);
}
