// Programs for the tests of what servers meet on real hosts.
#include "scenario.h"

// With PAUSE_FIRST, any program pauses between listing the devices and making its context.
__attribute__((constructor)) static void pause_first(void) {
  if (!getenv("PAUSE_FIRST")) return;
  setvbuf(stdout, NULL, _IOLBF, 0);
  OK(clGetPlatformIDs(1, &platform, NULL));
  pause_at("listed");
}

// A job that needs most of a quota of 64 MiB. With a parameter, it pauses while it holds that.
PROGRAM(take_most_of_a_quota) {
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, 48 * MIB, NULL);
  first_word(buffer);
  if (parameter) pause_at("holding");
}

// The same job many times in one process, which releases everything in between.
PROGRAM(take_most_of_a_quota_again_and_again) {
  for (long round = 0; round < parameter; round++) {
    cl_mem buffer = MAKE(clCreateBuffer, context, 0, 48 * MIB, NULL);
    first_word(buffer);
    OK(clReleaseMemObject(buffer));
    OK(clReleaseCommandQueue(queue));
    OK(clReleaseContext(context));
    context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = queue_with(0);
  }
}

// Under a quota of 64 MiB, it looks for the largest second buffer that it can have.
PROGRAM(probe_for_free_memory) {
  MAKE(clCreateBuffer, context, 0, 40 * MIB, NULL);
  size_t size = 64;
  while (CODE(clCreateBuffer, context, 0, size * MIB, NULL) == CL_MEM_OBJECT_ALLOCATION_FAILURE) size--;
  EXPECT(size, 24);
}

// A program that no cache has, whose kernel stores `value`. It has that from a header of this many bytes.
static cl_program with_header(unsigned value, int bytes) {
  FILE *header = fopen("value.h", "w");
  if (!header) abort();
  fprintf(header, "#define VALUE %u\n%*s\n", value, bytes, "");
  fclose(header);
  return program_of("#include \"value.h\"\nkernel void k(global uint *v) { *v = VALUE; }");
}

static cl_program built(unsigned value) {
  cl_program program = with_header(value, 0);
  OK(clBuildProgram(program, 0, NULL, "-I .", NULL, NULL));
  return program;
}

static cl_uint result_of(cl_program program) {
  cl_kernel kernel = MAKE(clCreateKernel, program, "k");
  cl_mem buffer = zeroed(4);
  SET(kernel, 0, buffer);
  OK(launch(queue, kernel, 1, ALONE));
  return first_word(buffer);
}

// A CPU's driver compiles again at a kernel's first launch, so each of the pauses is followed by a compiler.
PROGRAM(build_and_launch_between_pauses) {
  cl_program first = built(1);
  pause_at("built");
  EXPECT(result_of(first), 1);
  pause_at("launched");
  EXPECT(result_of(built(2)), 2);
}

// After a pause, it builds with a header of `parameter` KiB, or with none, and says whether that has worked.
PROGRAM(try_to_build) {
  cl_program program = parameter ? with_header(1, (int)(parameter * KIB)) : program_of("kernel void k() {}");
  first_word(zeroed(4));
  pause_at("connected");
  puts(clBuildProgram(program, 0, NULL, "-I .", NULL, NULL) ? "failed" : "built");
}

// It makes user events until the server has refused some.
PROGRAM(make_too_many_events) {
  for (long made = 0; made < (1 << 20) + 100; made++) MAKE(clCreateUserEvent, context);
  clEnqueueReadBuffer(queue, zeroed(4), CL_TRUE, 0, 4, &(cl_uint){0}, ALONE);
}
