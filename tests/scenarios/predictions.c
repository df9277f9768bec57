// Programs that the tests of predictions run more than once.
#include "program.h"

enum { PROGRAMS = 20, LONG_LINES = 2000 };

static void add_to(cl_command_queue on, cl_kernel kernel, cl_mem sum) {
  SET(kernel, 0, sum);
  OK(launch(on, kernel, 1, ALONE));
}

static cl_program adder_of(int number) {
  char options[16];
  snprintf(options, sizeof options, "-DN=%d", number);
  cl_program program = program_of("kernel void k(global uint *v) { *v += N; }");
  OK(clBuildProgram(program, 1, &device, options, NULL, NULL));
  return program;
}

// Loads a binary from the current folder, which it saves there first if need be, as PyOpenCL and OpenCV do.
static cl_program stored_adder_of(int number) {
  static unsigned char bytes[MIB];
  unsigned char* binary = bytes;
  size_t size;
  char path[16];
  snprintf(path, sizeof path, "%d.bin", number);
  if (access(path, F_OK)) {
    cl_program built = adder_of(number);
    OK(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    REQUIRE(size <= sizeof bytes);
    OK(clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    save(path, bytes, size);
  }
  FILE* file = fopen(path, "rb");
  if (!file) abort();
  size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  cl_int status = 1;
  cl_program program =
      MAKE(clCreateProgramWithBinary, context, 1, &device, &size, (const unsigned char**)&binary, &status);
  OK(status);
  OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  return program;
}

// A library's start: each program is built, launched once and released.
static void start_a_library(cl_program (*make)(int)) {
  const int programs = parameter ? (int)parameter : PROGRAMS;
  cl_mem sum = zeroed(4);
  for (int number = 1; number <= programs; number++) {
    cl_program program = make(number);
    cl_kernel kernel = MAKE(clCreateKernel, program, "k");
    add_to(queue, kernel, sum);
    OK(clReleaseKernel(kernel));
    OK(clReleaseProgram(program));
  }
  cl_uint word = 0;
  cl_event read;
  OK(clEnqueueReadBuffer(queue, sum, CL_FALSE, 0, sizeof word, &word, 0, NULL, &read));
  OK(clFlush(queue));
  puts("enqueued");
  OK(clWaitForEvents(1, &read));
  EXPECT(word, programs * (programs + 1) / 2);
}

PROGRAM(start_from_sources) { start_a_library(adder_of); }

PROGRAM(start_from_binaries) { start_a_library(stored_adder_of); }

// Runs the kernel in kernel.h on a queue of its own. Meanwhile it uses the other queue, and then prints the result.
PROGRAM(run_the_kernel_in_a_header) {
  cl_command_queue own = queue_with(0);
  cl_mem sum = zeroed(4), other = zeroed(4);
  cl_uint word = 7;
  cl_program program = program_of("#include \"kernel.h\"");
  cl_int code = clBuildProgram(program, 0, NULL, "-I .", NULL, NULL);
  if (code != CL_SUCCESS) return (void)printf("not built: %d\n", code);
  cl_kernel kernel = MAKE(clCreateKernel, program, "k");
  code = clSetKernelArg(kernel, 0, sizeof sum, &sum);
  if (code == CL_SUCCESS) code = launch(own, kernel, 1, ALONE);
  OK(clReleaseKernel(kernel));
  OK(clReleaseProgram(program));
  OK(clEnqueueWriteBuffer(queue, other, CL_FALSE, 0, sizeof word, &word, ALONE));
  EXPECT(first_word(other), 7);
  puts("the other queue has run");
  if (code == CL_SUCCESS) code = clEnqueueReadBuffer(own, sum, CL_TRUE, 0, sizeof word, &word, ALONE);
  printf(code == CL_SUCCESS ? "result %d\n" : "failed: %d\n", code == CL_SUCCESS ? (int)word : code);
}

// Each of these needs the driver's own program, whose build may still be running when they come.
SCENARIO(a_program_can_be_used_in_every_way_right_after_its_build) {
  cl_mem sum = zeroed(4);
  REQUIRE(INFO(clGetProgramInfo, adder_of(1), CL_PROGRAM_BINARY_SIZES) > 0);

  cl_program rebuilt = adder_of(2);
  OK(clBuildProgram(rebuilt, 0, NULL, "-DN=300", NULL, NULL));
  add_to(queue, MAKE(clCreateKernel, rebuilt, "k"), sum);

  cl_kernel with_local = kernel_of("kernel void k(global uint *v, local uint *l) { *l = 1; *v += *l; }", "");
  OK(clSetKernelArg(with_local, 1, 64, NULL));
  SAME(INFO(clGetKernelWorkGroupInfo, with_local, device, CL_KERNEL_LOCAL_MEM_SIZE));

  // A launch that the driver refuses is never remembered, so its own call goes on failing.
  cl_kernel kernel = MAKE(clCreateKernel, adder_of(4), "k");
  add_to(queue, kernel, sum);
  size_t too_many = 2 * INFO(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  REQUIRE(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &too_many, &too_many, ALONE) != CL_SUCCESS);
  EXPECT(first_word(sum), 304);
}

// Builds a source of 1 MB that includes a header of 1 MB.
PROGRAM(build_from_long_texts) {
  static char text[1000000];
  memset(text, ' ', sizeof text - 1);
  save("long.h", text, sizeof text - 1);
  const char start[] = "#include \"long.h\"\n" STORE("3");
  memcpy(text, start, sizeof start - 1);
  EXPECT(result_of(kernel_of(text, "-I .")), 3);
}

// Fills `text` with lines that nothing can compress, and adds to `sum` the numbers that they define.
static size_t long_text(char* text, const char* name, unsigned seed, cl_uint* sum) {
  char* end = text + sprintf(text, "constant uint %s[] = {\n", name);
  for (int line = 0; line < LONG_LINES; line++) {
    cl_uint number = rand_r(&seed) % 1000 + (line == LONG_LINES / 2 ? parameter : 0);
    *sum += number;
    end += sprintf(end, "%u, // ", number);
    for (int column = 0; column < 500; column++) *end++ = 'a' + rand_r(&seed) % 26;
    *end++ = '\n';
  }
  return end + sprintf(end, "};\n") - text;
}

// Builds a source and a header of 1 MB each. The parameter changes a line in the middle of both.
PROGRAM(build_from_long_random_texts) {
  static char text[2 * MIB], options[32];
  cl_uint sum = 0;
  save("long.h", text, long_text(text, "header", 1, &sum));
  strcpy(text + long_text(text, "source", 2, &sum),
         "#include \"long.h\"\n"
         "kernel void k(global uint *v) { *v = 0; for (int i = 0; i < N; i++) *v += header[i] + source[i]; }");
  snprintf(options, sizeof options, "-I . -DN=%d", LONG_LINES);
  EXPECT(result_of(kernel_of(text, options)), sum);
}

// Prints whether a launch has finished, well or not, at the first look.
PROGRAM(poll_the_first_launch) {
  cl_event done;
  cl_mem counter = zeroed(4);
  pause_at("connected");
  cl_kernel add = adder();
  SET(add, 0, counter);
  SET(add, 1, 1);
  OK(launch(queue, add, 1, 0, NULL, &done));
  puts("launched");
  puts(status_of(done) <= CL_COMPLETE ? "finished" : "unfinished");
}
