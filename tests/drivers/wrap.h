// For a library that is preloaded into a server, and that stands between it and some of the loader's
// functions.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

// Gives what the server is to call for the loader's function of this name, which is `found`.
static void *wrap(const char *name, void *found);

// Inside `wrap`: keeps the loader's function in `real`, and gives `wrapper` in its place.
#define WRAP(function, real, wrapper)                    \
  do {                                                   \
    if (!real && !strcmp(name, #function)) real = found; \
    if (found == (void *)real) return (void *)wrapper;   \
  } while (0)

// The server finds the loader's functions by name, before the loader finds any of a driver's.
void *dlsym(void *library, const char *name) {
  void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void *found = find(library, name);
  return found ? wrap(name, found) : NULL;
}
