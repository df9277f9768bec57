// For a library that is preloaded into a server, and stands between it and some of the loader's functions.
// The library defines `wrapped`, and ends it with an empty entry.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

struct wrapped {
  const char* name;
  void** real;
  void* stand_in;
};
extern const struct wrapped wrapped[];

// Starts the definition of a function's stand-in, which reaches the loader's own through `real_NAME`.
#define STAND_IN(type, name, ...)   \
  static typeof(name)* real_##name; \
  static type own_##name(__VA_ARGS__)
#define WRAPPED(name) {#name, (void**)&real_##name, (void*)own_##name}

// The server finds the loader's functions by name, before the loader finds any of a driver's.
void* dlsym(void* library, const char* name) {
  void* (*find)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void* found = find(library, name);
  for (const struct wrapped* entry = wrapped; found && entry->name; entry++) {
    if (!*entry->real && !strcmp(name, entry->name)) *entry->real = found;
    if (found == *entry->real) return entry->stand_in;
  }
  return found;
}
