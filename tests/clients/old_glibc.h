// The functions that the tests use and glibc 2.17 lacks. It is included before each of their files.
#define _GNU_SOURCE
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define memfd_create(name, flags) (int)syscall(SYS_memfd_create, name, flags)

static inline void explicit_bzero(void *bytes, size_t size) {
  memset(bytes, 0, size);
  __asm__ volatile("" : : "r"(bytes) : "memory");
}
