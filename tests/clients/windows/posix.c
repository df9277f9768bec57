#include "posix.h"

#include <windows.h>

#include "sys/mman.h"

char *strsep(char **rest, const char *separators) {
  char *word = *rest;
  if (word && (*rest = strpbrk(word, separators))) *(*rest)++ = 0;
  return word;
}

int rand_r(unsigned *seed) { return (int)((*seed = *seed * 1103515245 + 12345) >> 1); }

void explicit_bzero(void *bytes, size_t size) { SecureZeroMemory(bytes, size); }

void setlinebuf(FILE *stream) {
  _setmode(_fileno(stream), _O_BINARY);
  setvbuf(stream, NULL, _IONBF, 0);
}

int memfd_create(const char *name, unsigned flags) {
  (void)flags;
  return _open(name, _O_CREAT | _O_EXCL | _O_RDWR | _O_TEMPORARY, _S_IREAD | _S_IWRITE);
}

static DWORD protection(int access) {
  return access & PROT_WRITE ? PAGE_READWRITE : access ? PAGE_READONLY : PAGE_NOACCESS;
}

void *mmap(void *hint, size_t size, int access, int flags, int file, long long offset) {
  if (flags & MAP_ANONYMOUS)
    return VirtualAlloc(hint, size, MEM_RESERVE | (access ? MEM_COMMIT : 0), protection(access));
  HANDLE mapping = CreateFileMappingW((HANDLE)_get_osfhandle(file), NULL, PAGE_READWRITE, 0, 0, NULL);
  void *view = MapViewOfFile(mapping, access & PROT_WRITE ? FILE_MAP_WRITE : FILE_MAP_READ, 0, (DWORD)offset, size);
  CloseHandle(mapping);
  return view;
}

int mprotect(void *start, size_t size, int access) {
  DWORD before;
  return !VirtualProtect(start, size, protection(access), &before);
}

int munmap(void *start, size_t size) {
  (void)size;
  return !VirtualFree(start, 0, MEM_RELEASE) && !UnmapViewOfFile(start);
}
