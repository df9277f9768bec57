// Programs.
#include "program.h"

static cl_int status_of_build(cl_program program) {
  return (cl_int)INFO(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_STATUS);
}

SCENARIO(a_failed_build_has_its_log_and_a_good_one_can_be_repeated) {
  const char* parts[] = {"kernel void k(global uint *v) ignored", "{ *v = MISSING_NAME; }"};
  cl_program program = MAKE(clCreateProgramWithSource, context, 2, parts, ((size_t[]){30, 0}));
  char text[128];
  EXPECT(status_of_build(program), CL_BUILD_NONE);
  EXPECT(CODE(clCreateKernel, program, "k"), CL_INVALID_PROGRAM_EXECUTABLE);
  EXPECT(clBuildProgram(program, 0, NULL, NULL, NULL, NULL), CL_BUILD_PROGRAM_FAILURE);
  EXPECT(status_of_build(program), CL_BUILD_ERROR);
  REQUIRE(strstr(log_of(program), "MISSING_NAME"));
  SAME(clBuildProgram(program_of(STORE("1")), 0, NULL, "-no-such-option", NULL, NULL));
  // Intel's runtime does not build a program again once it has failed.
  program = MAKE(clCreateProgramWithSource, context, 2, parts, ((size_t[]){30, 0}));
  OK(clBuildProgram(program, 1, &device, "-DMISSING_NAME=8", NULL, NULL));
  OK(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof text, text, NULL));
  REQUIRE(!strcmp(text, "-DMISSING_NAME=8"));
  OK(clGetProgramInfo(program, CL_PROGRAM_SOURCE, sizeof text, text, NULL));
  puts(text);
  SAME(INFO(clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES));
  EXPECT(CODE(clCreateKernel, program, "other"), CL_INVALID_KERNEL_NAME);
  cl_kernel kernel;
  OK(clCreateKernelsInProgram(program, 1, &kernel, NULL));
  EXPECT(result_of(kernel), 8);
  SPECIFIED(clBuildProgram(program, 0, NULL, "-DMISSING_NAME=9", NULL, NULL), CL_INVALID_OPERATION);
  // Rusticl may hold a finished launch's kernel until its queue goes on to a later command.
  EXPECT(first_word(zeroed(4)), 0);
  OK(clReleaseKernel(kernel));
  // One of PoCL's threads may hold it for a moment longer.
  cl_int code;
  for (int tries = remote ? 1 : 100; (code = clBuildProgram(program, 0, NULL, "-DMISSING_NAME=9", NULL, NULL)) && --tries;)
    usleep(10000);
  OK(code);
  EXPECT(result_of(MAKE(clCreateKernel, program, "k")), 9);
}

SCENARIO(a_kernel_may_have_a_very_long_name) {
  char name[601] = {0}, source[1024];
  memset(name, 'k', sizeof name - 1);
  snprintf(source, sizeof source, "kernel void %s(global uint *v) { *v = 1; }", name);
  cl_program program = program_of(source);
  OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  EXPECT(INFO(clGetKernelInfo, MAKE(clCreateKernel, program, name), CL_KERNEL_NUM_ARGS), 1);
  char reported[1024] = {0};
  OK(clGetKernelInfo(MAKE(clCreateKernel, program, name), CL_KERNEL_FUNCTION_NAME, sizeof reported, reported,
                     NULL));
  SAME(strlen(reported));
}

static atomic_int builds;
static void note_build(cl_program program, void* data) { builds += data == &builds && program; }

SCENARIO(programs_are_compiled_with_embedded_headers_and_linked) {
  cl_program header = program_of("uint twice(uint n);");
  cl_program parts[] = {program_of("#include \"in/twice.h\"\n" STORE("twice(21)")),
                        program_of("uint twice(uint n) { return 2 * n; }")};
  const char* name = "in/twice.h";
  OK(clCompileProgram(parts[0], 0, NULL, "", 1, &header, &name, NULL, NULL));
  OK(clCompileProgram(parts[1], 0, NULL, NULL, 0, NULL, NULL, note_build, &builds));
  await_count(&builds, 1);
  EXPECT(INFO(clGetProgramBuildInfo, parts[0], device, CL_PROGRAM_BINARY_TYPE),
         CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT);
  parts[1] = MAKE(clLinkProgram, context, 0, NULL, "-create-library", 1, &parts[1], NULL, NULL);
  cl_program linked = MAKE(clLinkProgram, context, 0, NULL, "", 2, parts, note_build, &builds);
  await_count(&builds, 2);
  EXPECT(result_of(MAKE(clCreateKernel, linked, "k")), 42);
  SAME(CODE(clLinkProgram, context, 0, NULL, "", 1, &header, NULL, NULL));
}

SCENARIO(a_foreign_binary_is_refused) {
  const unsigned char* noise = random_bytes(4096);
  cl_int status = 0, code = 0;
  cl_program program =
      clCreateProgramWithBinary(context, 1, &device, &(size_t){4096}, &noise, &status, &code);
  // NVIDIA's driver notices only when it builds.
  EXPECT(program ? clBuildProgram(program, 0, NULL, "", NULL, NULL) : code, CL_INVALID_BINARY);
  SAME(status);
  EXPECT(CODE(clCreateProgramWithBinary, context, 1, &device, &(size_t){0}, &noise, &status),
         CL_INVALID_VALUE);
}

static bool has_two_platforms(void) {
  cl_uint count = 0;
  return clGetPlatformIDs(0, NULL, &count) == CL_SUCCESS && count == 2;
}

SCENARIO_IF(has_two_platforms, each_driver_has_its_own_abilities_and_refuses_the_others_binary) {
  cl_platform_id platforms[2];
  cl_device_id devices[2];
  char versions[2][256] = {{0}};
  OK(clGetPlatformIDs(2, platforms, NULL));
  for (size_t i = 0; i < 2; i++) {
    OK(clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &devices[i], NULL));
    OK(clGetDeviceInfo(devices[i], CL_DRIVER_VERSION, sizeof versions[i], versions[i], NULL));
  }
  REQUIRE(strcmp(versions[0], versions[1]));
  for (size_t turn = 0; turn < 2; turn++) {
    const size_t i = turn ^ (strcmp(versions[0], versions[1]) > 0);
    puts(versions[i]);
    SAME(INFO(clGetDeviceInfo, devices[i], CL_DEVICE_IMAGE2D_MAX_WIDTH));
    context = MAKE(clCreateContext, NULL, 1, &devices[i], NULL, NULL);
    SAME(CODE(clCreatePipe, context, 0, 4, 4, NULL));
    cl_program program = program_of(STORE("1"));
    OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    size_t size = INFO(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
    const unsigned char* binary = random_bytes(size);
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    cl_context other = MAKE(clCreateContext, NULL, 1, &devices[!i], NULL, NULL);
    EXPECT(CODE(clCreateProgramWithBinary, other, 1, &devices[!i], &size, &binary, NULL), CL_INVALID_BINARY);
  }
  SPECIFIED(CODE(clCreateContext, NULL, 2, devices, NULL, NULL), CL_INVALID_DEVICE);
}

PROGRAM(save_binary) {
  cl_program program = program_of(STORE("77"));
  OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  size_t size = INFO(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
  unsigned char* binary = random_bytes(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  save("binary", binary, size);
  free(binary);
}

PROGRAM(load_binary) {
  static unsigned char bytes[16 * MIB];
  const unsigned char* binary = bytes;
  FILE* file = fopen("binary", "rb");
  if (!file) abort();
  size_t size = fread(bytes, 1, sizeof bytes, file);
  const int closed = fclose(file);
  OK(closed);
  cl_program program = MAKE(clCreateProgramWithBinary, context, 1, &device, &size, &binary, NULL);
  OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  printf("%u\n", result_of(MAKE(clCreateKernel, program, "k")));
}

static bool has_spirv(void) {
  char versions[256] = {0};
  clGetDeviceInfo(device, CL_DEVICE_IL_VERSION, sizeof versions, versions, NULL);
  return strstr(versions, "SPIR-V") != NULL;
}

SCENARIO_IF(has_spirv, a_spirv_program_takes_a_specialisation_constant) {
#define OP(code, ...) (uint32_t)(1 + COUNT(((uint32_t[]){__VA_ARGS__}))) << 16 | (code), __VA_ARGS__
  // kernel void k(global uint *v) { *v = constant 9, which is 5 unless it is specialised; }
  // clang-format off
  const uint32_t module[] = {
      0x07230203, 0x10000, 0, 9, 0,                                         // header
      OP(17, 4), OP(17, 6), OP(14, 2, 2), OP(15, 6, 6, 'k'),                // capabilities, entry point
      OP(71, 5, 1, 9),                                                      // SpecId
      OP(19, 1), OP(21, 2, 32, 0), OP(32, 3, 5, 2), OP(33, 4, 1, 3),        // types
      OP(50, 2, 5, 5),                                                      // the constant
      OP(54, 1, 6, 0, 4), OP(55, 3, 7), OP(248, 8), OP(62, 7, 5),           // the function and its store
      1 << 16 | 253, 1 << 16 | 56};                                         // return, end
  // clang-format on
  for (cl_uint value = 5; value <= 6; value++) {
    cl_program program = MAKE(clCreateProgramWithIL, context, module, sizeof module);
    size_t size = 0;
    if (value != 5) OK(clSetProgramSpecializationConstant(program, 9, sizeof value, &value));
    SAME(clSetProgramSpecializationConstant(program, 10, sizeof value, &value));
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    EXPECT(result_of(MAKE(clCreateKernel, program, "k")), value);
    OK(clGetProgramInfo(program, CL_PROGRAM_IL, 0, NULL, &size));
    EXPECT(size, sizeof module);
  }
}

static bool has_spirv_queries(void) { return has_extension("cl_khr_spirv_queries"); }

SCENARIO_IF(has_spirv_queries, lists_of_strings_point_into_the_client) {
  // The instruction sets, and the extensions.
  for (cl_uint name = 0x12B9; name <= 0x12BA; name++) {
    const char* strings[256];
    size_t size = 0;
    OK(clGetDeviceInfo(device, name, sizeof strings, strings, &size));
    for (size_t i = 0; i < size / sizeof *strings; i++) puts(strings[i]);
  }
}

static bool has_pocl_add(void) {
  char names[4096] = {0};
  OK(clGetDeviceInfo(device, CL_DEVICE_BUILT_IN_KERNELS, sizeof names, names, NULL));
  if (!strstr(names, "pocl.add.i8")) return false;
  // Debian's PoCL lists it, but cannot build it.
  cl_program program = clCreateProgramWithBuiltInKernels(MAKE(clCreateContext, NULL, 1, &device, NULL, NULL),
                                                         1, &device, "pocl.add.i8", NULL);
  return program && clBuildProgram(program, 0, NULL, NULL, NULL, NULL) == CL_SUCCESS;
}

SCENARIO_IF(has_pocl_add, a_built_in_kernel_runs) {
  cl_program program = MAKE(clCreateProgramWithBuiltInKernels, context, 1, &device, "pocl.add.i8");
  OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  cl_kernel kernel = MAKE(clCreateKernel, program, "pocl.add.i8");
  cl_mem terms = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4, &(cl_uint){0x01020304}),
         sum = zeroed(4);
  SET(kernel, 0, terms);
  SET(kernel, 1, terms);
  SET(kernel, 2, sum);
  OK(launch(queue, kernel, 4, ALONE));
  EXPECT(first_word(sum), 0x02040608);
  EXPECT(CODE(clCreateProgramWithBuiltInKernels, context, 1, &device, "no.such.kernel"), CL_INVALID_VALUE);
}

// Writes the fixture program.bin, if `parameter` says so, and runs the kernel in it.
// The table makes the binary long, and easy to compress.
PROGRAM(fetch_a_binary_with_a_table) {
  cl_program program = program_of(
      "#define FOUR(x) x, x, x, x\n"
      "constant uint table[] = {FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(0x01020304))))))), 42};\n"
      "kernel void k(global uint *v) { *v = table[16384 - *v]; }");
  OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  size_t size = INFO(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
  const unsigned char* binary = malloc(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  program = MAKE(clCreateProgramWithBinary, context, 1, &device, &size, &binary, NULL);
  OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  EXPECT(result_of(MAKE(clCreateKernel, program, "k")), 42);
}

PROGRAM(load_a_stored_binary) {
  static unsigned char bytes[MIB];
  unsigned char* binary = bytes;
  size_t size;
  FILE* file = fopen("program.bin", parameter ? "w" : "r");
  REQUIRE(file);
  if (parameter) {
    cl_program built;
    OK(clGetKernelInfo(adder(), CL_KERNEL_PROGRAM, sizeof built, &built, NULL));
    OK(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    REQUIRE(size <= sizeof bytes);
    OK(clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    EXPECT(fwrite(bytes, 1, size, file), size);
  } else {
    size = fread(bytes, 1, sizeof bytes, file);
  }
  OK(fclose(file));
  cl_int code;
  cl_program program =
      clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char**)&binary, NULL, &code);
  if (code || (code = clBuildProgram(program, 0, NULL, "", NULL, NULL))) {
    printf("refused %d\n", code);
    return;
  }
  cl_kernel kernel = MAKE(clCreateKernel, program, "k");
  cl_mem buffer = zeroed(4);
  SET(kernel, 0, buffer);
  SET(kernel, 1, (cl_uint){42});
  OK(launch(queue, kernel, 1, ALONE));
  printf("result %u\n", first_word(buffer));
}
