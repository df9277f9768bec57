// Preloaded into PoCL-Remote 7.1's client, which on two cores can hang while connecting if one of its
// threads overtakes another. This gives each of them a head start on the next.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

typedef void *Routine(void *);
typedef int Create(pthread_t *, const pthread_attr_t *, Routine *, void *);

static int belongs_to_pocl(Routine *routine) {
  Dl_info library;
  return dladdr((void *)routine, &library) != 0 && strstr(library.dli_fname, "pocl") != NULL;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, Routine *routine, void *argument) {
  const int result = ((Create *)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, routine, argument);
  if (belongs_to_pocl(routine)) nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL);
  return result;
}
