// Programs for the tests of quotas, resumption and the sandbox.
#include "usm.h"

// After the header that asks for GNU's functions.
#include <poll.h>
#include <signal.h>

static bool is_told_to_stop(void) { return poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) > 0; }

// Until a line comes on stdin, or for `parameter` rounds. No step of it can be lost, repeated or moved
// without changing the result: small and large transfers, launches, and shared memory.
PROGRAM(work_that_shows_any_slip) {
  enum { WORDS = 200 * 1024 };
  static cl_uint model[WORDS], sent[WORDS], got[WORDS];
  const enum kind kind = has_fine_svm() ? FINE : COARSE;
  cl_kernel kernel = kernel_of(
      "kernel void k(global uint *v, global uint *w, global uint *count, uint n) {\n"
      "  for (uint i = 0; i < n; i++) v[i] = v[i] * 3 + w[i];\n"
      "  *count = *count * 5 + n;\n"
      "}",
      "");
  cl_mem state = zeroed(sizeof model), input = zeroed(sizeof model);
  cl_uint *count = allocate(kind, 4), expected = 0;
  OK(fill(kind, queue, count, 0, 4));
  SET(kernel, 0, state);
  SET(kernel, 1, input);
  point(kernel, 2, kind, count);
  puts("working");
  for (long round = 0; parameter ? round < parameter : !is_told_to_stop(); round++) {
    const cl_uint n = 1 + random_below(round % 3 ? 4000 : WORDS);
    for (cl_uint i = 0; i < n; i++) sent[i] = random_below(1 << 30);
    OK(clEnqueueWriteBuffer(queue, input, CL_FALSE, 0, 4 * n, sent, ALONE));
    SET(kernel, 3, n);
    for (int turn = 0; turn < 3; turn++) {
      OK(launch(queue, kernel, 1, ALONE));
      OK(clFlush(queue));
      for (cl_uint i = 0; i < n; i++) model[i] = model[i] * 3 + sent[i];
      expected = expected * 5 + n;
    }
    OK(clEnqueueReadBuffer(queue, state, CL_FALSE, 0, 4 * n, got, ALONE));
    OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, count, 4, ALONE));
    EXPECT(memcmp(got, model, 4 * n), 0);
    EXPECT((*count)++, expected++);
    OK(clEnqueueSVMUnmap(queue, count, ALONE));
  }
  EXPECT(contents(state), digest(model, sizeof model));
}

// Under a quota of 64 MiB.
PROGRAM(fill_a_memory_quota) {
  EXPECT(INFO(clGetDeviceInfo, device, CL_DEVICE_GLOBAL_MEM_SIZE), 64 * MIB);
  EXPECT(INFO(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE), 64 * MIB);
  clSVMFree(context, allocate(COARSE, 60 * MIB));
  OK(clReleaseMemObject(MAKE(clCreateBuffer, context, 0, 64 * MIB, NULL)));
  cl_mem large = MAKE(clCreateBuffer, context, 0, 40 * MIB, NULL);
  cl_mem part = MAKE(clCreateSubBuffer, large, 0, CL_BUFFER_CREATE_TYPE_REGION, (&(cl_buffer_region){0, 4}));
  OK(clReleaseMemObject(large));
  EXPECT(CODE(clCreateBuffer, context, 0, 40 * MIB, NULL), CL_MEM_OBJECT_ALLOCATION_FAILURE);
  EXPECT(clSVMAlloc(context, CL_MEM_READ_WRITE, 40 * MIB, 0), NULL);
  EXPECT(CODE(clCreateImage2D, context, 0, (&(cl_image_format){CL_RGBA, CL_FLOAT}), 2048, 1024, 0, NULL),
         CL_MEM_OBJECT_ALLOCATION_FAILURE);
  cl_mem small[100];
  size_t count = 0;
  while (count < COUNT(small) && (small[count] = clCreateBuffer(context, 0, MIB / 4, NULL, NULL))) count++;
  EXPECT(count, 96);
  while (count) OK(clReleaseMemObject(small[--count]));
  first_word(part);
  pause_at("holding 40 MiB");
  OK(clReleaseMemObject(part));
  EXPECT(first_word(zeroed(50 * MIB)), 0);
}

// It stops itself, with more answers on their way than its socket holds.
PROGRAM(stop_with_reads_in_flight) {
  static char host[400][64 * KIB];
  cl_mem buffer = zeroed(sizeof *host);
  cl_event gate = MAKE(clCreateUserEvent, context);
  OK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
  for (size_t i = 0; i < COUNT(host); i++)
    OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, sizeof *host, host[i], ALONE));
  puts("working");
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  raise(SIGSTOP);
  OK(clFinish(queue));
}

PROGRAM(try_to_allocate) { printf("%d\n", CODE(clCreateBuffer, context, 0, parameter * MIB, NULL)); }

// Many kernels that together take longer than the time limit, and then one that never ends.
PROGRAM(outlast_a_time_limit) {
  cl_kernel brief =
      kernel_of("kernel void k(global volatile uint *v) { for (int i = 0; i < 3000000; i++) *v += 1; }", "");
  cl_kernel last = endless();
  SET(brief, 0, zeroed(4));
  for (const time_t start = time(NULL); time(NULL) < start + parameter;) {
    for (int i = 0; i < 50; i++) OK(launch(queue, brief, 1, ALONE));
    OK(clFinish(queue));
  }
  cl_mem used = zeroed(KIB);
  puts("in time");
  OK(launch(queue, last, 1, ALONE));
  // A GPU's driver waits here for the device.
  OK(clReleaseMemObject(used));
  EXPECT(clFinish(queue), CL_OUT_OF_RESOURCES);
}

PROGRAM(build_for_ever) {
  static char source[4096] = "#define A0 v[0] = v[1] * v[2];\n";
  for (int i = 1; i < 26; i++) sprintf(source + strlen(source), "#define A%d A%d A%d\n", i, i - 1, i - 1);
  strcat(source, "kernel void k(global volatile int *v) { A25 }");
  EXPECT(clBuildProgram(program_of(source), 0, NULL, "", NULL, NULL), CL_OUT_OF_RESOURCES);
}

PROGRAM(new_memory_is_blank) {
  static unsigned char bytes[MIB], zeros[MIB];
  const size_t corner[] = {0, 0, 0}, region[] = {64, 64, 1};
  for (size_t size = 1001; size < MIB; size *= 8) {
    OK(clEnqueueReadBuffer(queue, MAKE(clCreateBuffer, context, 0, size, NULL), CL_TRUE, 0, size, bytes,
                           ALONE));
    EXPECT(memcmp(bytes, zeros, size), 0);
    OK(copy(COARSE, queue, CL_TRUE, bytes, allocate(COARSE, size), size));
    EXPECT(memcmp(bytes, zeros, size), 0);
    for (enum kind kind = HOST; has_usm() && kind <= DEVICE; kind++) {
      // A copy on the device shows the server's bytes, which the client's own pages would hide.
      void *seen = allocate(DEVICE, size);
      OK(copy(kind, queue, CL_TRUE, seen, allocate(kind, size), size));
      OK(copy(kind, queue, CL_TRUE, bytes, seen, size));
      EXPECT(memcmp(bytes, zeros, size), 0);
    }
  }
  cl_mem image = MAKE(clCreateImage2D, context, 0, (&(cl_image_format){CL_RGBA, CL_FLOAT}), 64, 64, 0, NULL);
  OK(clEnqueueReadImage(queue, image, CL_TRUE, corner, region, 0, 0, bytes, ALONE));
  EXPECT(memcmp(bytes, zeros, 64 * 64 * 16), 0);
}

// A kernel on a CPU is native code. This one makes the system call that SYSTEM_CALL describes: its number
// and up to six arguments, each a number or else a string, and prints the result. `;` starts another, in
// which `$` is the result of the first.
PROGRAM(call_the_system_from_a_kernel) {
  cl_kernel kernel = kernel_of(
      "kernel void k(global long *a, global char *text, uint strings) {\n"
      "  for (int i = 1; i < 7; i++) if (strings >> i & 1) a[i] += (long)text;\n"
      "  long result;\n"
      "  __asm__ volatile(\"mov %5, %%r10; mov %6, %%r8; mov %7, %%r9; syscall\" : \"=a\"(result)\n"
      "      : \"a\"(a[0]), \"D\"(a[1]), \"S\"(a[2]), \"d\"(a[3]), \"r\"(a[4]), \"r\"(a[5]), \"r\"(a[6])\n"
      "      : \"rcx\", \"r11\", \"r10\", \"r8\", \"r9\", \"memory\");\n"
      "  a[0] = result;\n"
      "}",
      "");
  cl_long first = 0;
  for (char *calls = getenv("SYSTEM_CALL"), *call; (call = strsep(&calls, ";"));) {
    cl_long words[7] = {0};
    cl_uint strings = 0;
    static char text[4096];
    size_t used = 0;
    char *word, *end;
    for (size_t i = 0; i < COUNT(words) && (word = strsep(&call, " ")); i++) {
      words[i] = *word == '$' ? first : strtol(word, &end, 0);
      if (*word == '$' || !*end) continue;
      words[i] = (cl_long)used;
      strings |= 1u << i;
      // `^` stands for the two bytes of AF_UNIX.
      used +=
          1 + (*word == '^' ? sprintf(text + used, "\1%c%s", 0, word + 1) : sprintf(text + used, "%s", word));
    }
    cl_mem arguments = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof words, words);
    SET(kernel, 0, arguments);
    SET(kernel, 1, MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof text, text));
    SET(kernel, 2, strings);
    OK(launch(queue, kernel, 1, ALONE));
    OK(clEnqueueReadBuffer(queue, arguments, CL_TRUE, 0, sizeof *words, words, ALONE));
    printf("%ld\n", (long)words[0]);
    if (!first) first = words[0];
  }
  if (parameter) pause_at("done");
}

// Moves 3,000,000 bytes in and 1,000 out, and has one error.
PROGRAM(be_counted) {
  static char bytes[3000000];
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, sizeof bytes, NULL);
  OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof bytes, bytes, ALONE));
  cl_kernel kernel = adder();
  SET(kernel, 0, buffer);
  SET(kernel, 1, (cl_uint){1});
  OK(launch(queue, kernel, sizeof bytes / 4, ALONE));
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 1000, bytes, ALONE));
  cl_program wrong = program_of("this is no program");
  EXPECT(clBuildProgram(wrong, 0, NULL, "", NULL, NULL), CL_BUILD_PROGRAM_FAILURE);
}

PROGRAM(build_too_much) {
  char *source = calloc(1, 257 * MIB + 1);
  const char *text = memset(source, ' ', 257 * MIB);
  cl_int code;
  cl_program program = clCreateProgramWithSource(context, 1, &text, NULL, &code);
  EXPECT(code ? code : clBuildProgram(program, 0, NULL, "", NULL, NULL), CL_OUT_OF_HOST_MEMORY);
  EXPECT(first_word(zeroed(4)), 0);
}
