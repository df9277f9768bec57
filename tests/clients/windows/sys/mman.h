// As much of POSIX's memory mappings as the tests use. A mapping is unmapped whole.
#ifndef MMAN_H
#define MMAN_H

#include <stddef.h>

enum { PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2 };
enum { MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_ANONYMOUS = 4, MAP_NORESERVE = 8 };
#define MAP_FAILED NULL

void *mmap(void *hint, size_t size, int access, int flags, int file, long long offset);
int mprotect(void *start, size_t size, int access);
int munmap(void *start, size_t size);

#endif
