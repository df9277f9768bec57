// An OpenCL loader for machines that have none. Its only driver is TeleCL's library, so each function is one jump.
#include <stddef.h>

#if defined(__aarch64__)
#define JUMP(target) "adrp x16, " target "\nldr x16, [x16, :lo12:" target "]\nbr x16\n"
#else
#define JUMP(target) "jmp *" target "(%rip)\n"
#endif

#ifdef _WIN32
#include <windows.h>

#define EXPORT(name, version) ".section .drectve\n.ascii \" -export:" name "\"\n.text\n.globl " name "\n" name ":\n"

// The library is in the folder above this one.
static void *find_lookup(void) {
  extern IMAGE_DOS_HEADER __ImageBase;
  static const wchar_t relative[] = L"\\..\\..\\telecl.dll";
  static wchar_t path[32768];
  GetModuleFileNameW((HMODULE)&__ImageBase, path, ARRAYSIZE(path) - ARRAYSIZE(relative));
  HMODULE library = LoadLibraryW(wcscat(path, relative));
  return library ? (void *)GetProcAddress(library, "clGetExtensionFunctionAddress") : NULL;
}
#else
#include <dlfcn.h>

#define EXPORT(name, version)                                                             \
  ".text\n.balign 4\n.globl " name "\n.type " name ", @function\n.symver " name ", " name \
  "@@@OPENCL_" version "\n" name ":\n"

// This loader's run path leads to the library.
static void *find_lookup(void) {
  void *library = dlopen("libtelecl.so", RTLD_NOW);
  return library ? dlsym(library, "clGetExtensionFunctionAddress") : NULL;
}
#endif

#define F(name, version)                        \
  __attribute__((used)) static void *to_##name; \
  __asm__(EXPORT(#name, version) JUMP("to_" #name));
#include "functions.h"
#undef F

// Without the library there is no platform, and so no object for any other call.
enum { INVALID_PLATFORM = -32, PLATFORM_NOT_FOUND = -1001 };

static int refuse(void) { return INVALID_PLATFORM; }

static void *find_nothing(void) { return NULL; }

static int list_nothing(unsigned room, void *platforms, unsigned *count) {
  (void)room, (void)platforms;
  if (count) *count = 0;
  return PLATFORM_NOT_FOUND;
}

static void *refuse_type(void *properties, unsigned long long type, void *notify, void *data, int *code) {
  (void)properties, (void)type, (void)notify, (void)data;
  if (code) *code = INVALID_PLATFORM;
  return NULL;
}

static void *refuse_devices(void *properties, unsigned count, void *devices, void *notify, void *data, int *code) {
  (void)devices;
  return refuse_type(properties, count, notify, data, code);
}

__attribute__((constructor)) static void bind_functions(void) {
  void *(*look_up)(const char *) = (void *(*)(const char *))find_lookup();
#define F(name, version) to_##name = look_up ? look_up("telecl:" #name) : (void *)refuse;
#include "functions.h"
  if (look_up) return;
  to_clGetPlatformIDs = (void *)list_nothing;
  to_clCreateContext = (void *)refuse_devices;
  to_clCreateContextFromType = (void *)refuse_type;
  to_clGetExtensionFunctionAddress = to_clGetExtensionFunctionAddressForPlatform = (void *)find_nothing;
}
