// The functions that the tests use and MinGW lacks. It is included before each of their files.
#ifndef POSIX_H
#define POSIX_H

#define _GNU_SOURCE
#include <direct.h>
#include <fcntl.h>
#include <io.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define aligned_alloc(alignment, size) _aligned_malloc(size, alignment)
#define mkdir(path, mode) _mkdir(path)
#define pipe(ends) _pipe(ends, 1 << 16, _O_BINARY)
// Only scenarios that are left out on Windows make these.
#define link(target, name) -1
#define symlink(target, name) -1
#define mkfifo(name, mode) -1

char *strsep(char **rest, const char *separators);
int rand_r(unsigned *seed);
void explicit_bzero(void *bytes, size_t size);
// It also keeps line ends as they are.
void setlinebuf(FILE *stream);
int memfd_create(const char *name, unsigned flags);

#endif
