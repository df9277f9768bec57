// Programs in each state that building can leave them in. The worker asks the driver about a program after
// every step, which must do no harm. Nothing here runs a command, so drivers with only a compiler can take
// part.
#include "scenario.h"

// Each use gives another source, since PoCL 3.1 can abort when two processes link the same one in its cache.
#define NEEDS_N NEEDS_N_AT(__LINE__)
#define NEEDS_N_AT(line) NEEDS_N_WITH(line)
#define NEEDS_N_WITH(number) "kernel void k(global int *v) { *v = *v != -7 ? N : " #number "; }"

static cl_int build(cl_program program, const cl_device_id *only, const char *options) {
  return clBuildProgram(program, only != NULL, only, options, NULL, NULL);
}

static cl_program compiled(cl_program program, const cl_device_id *only) {
  OK(clCompileProgram(program, only != NULL, only, "-DN=1", 0, NULL, NULL, NULL, NULL));
  return program;
}

static cl_program linked(cl_program input, const cl_device_id *only, const char *options) {
  return MAKE(clLinkProgram, context, only != NULL, only, options, 1, &input, NULL, NULL);
}

static cl_program from_binary_of(cl_program program) {
  const size_t size = INFO(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
  const unsigned char *binary = random_bytes(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  return MAKE(clCreateProgramWithBinary, context, 1, &device, &size, &binary, NULL);
}

static void show_build(cl_program program, cl_device_id on) {
  SAME((cl_int)INFO(clGetProgramBuildInfo, program, on, CL_PROGRAM_BUILD_STATUS));
  SAME(INFO(clGetProgramBuildInfo, program, on, CL_PROGRAM_BINARY_TYPE));
}

// Some drivers crash on these calls, so only TeleCL is asked.
static void has_no_executable(cl_program program) {
  size_t size;
  cl_uint count;
  show_build(program, device);
  SPECIFIED(clGetProgramInfo(program, CL_PROGRAM_NUM_KERNELS, 0, NULL, &size), CL_INVALID_PROGRAM_EXECUTABLE);
  SPECIFIED(clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, 0, NULL, &size),
            CL_INVALID_PROGRAM_EXECUTABLE);
  SPECIFIED(clCreateKernelsInProgram(program, 0, NULL, &count), CL_INVALID_PROGRAM_EXECUTABLE);
  SPECIFIED(CODE(clCreateKernel, program, "k"), CL_INVALID_PROGRAM_EXECUTABLE);
}

static void has_its_kernel(cl_program program, cl_device_id on) {
  cl_kernel kernel = MAKE(clCreateKernel, program, "k");
  show_build(program, on);
  EXPECT(INFO(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS), 1);
  SAME(INFO(clGetKernelWorkGroupInfo, kernel, on, CL_KERNEL_WORK_GROUP_SIZE));
  SPECIFIED(INFO(clGetProgramInfo, program, CL_PROGRAM_NUM_KERNELS), 1);
  SPECIFIED(INFO(clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES), 'k');
  OK(clReleaseKernel(kernel));
}

SCENARIO(states_a_program_has_kernels_only_once_it_is_linked) {
  cl_program object = compiled(program_of(NEEDS_N), NULL);
  has_no_executable(object);
  has_its_kernel(linked(object, NULL, NULL), device);
  has_no_executable(linked(object, NULL, "-create-library"));
}

SCENARIO(states_a_program_loses_its_kernels_to_a_failed_build_or_a_compilation) {
  cl_program failed = program_of(NEEDS_N);
  EXPECT(build(failed, NULL, ""), CL_BUILD_PROGRAM_FAILURE);
  has_no_executable(failed);
  for (int compiles = 0; compiles < 2; compiles++) {
    cl_program program = program_of(NEEDS_N);
    OK(build(program, NULL, "-DN=1"));
    has_its_kernel(program, device);
    if (compiles) compiled(program, NULL);
    if (!compiles) EXPECT(build(program, NULL, ""), CL_BUILD_PROGRAM_FAILURE);
    has_no_executable(program);
  }
}

SCENARIO(states_a_failed_compilation_or_link_leaves_the_session_working) {
  cl_program broken = program_of(NEEDS_N);
  SAME(clCompileProgram(broken, 0, NULL, "", 0, NULL, NULL, NULL, NULL));
  has_no_executable(broken);
  cl_program lacking = compiled(program_of("int f(void); kernel void k(global int *v) { *v = f(); }"), NULL);
  cl_int code;
  cl_program unlinked = clLinkProgram(context, 0, NULL, NULL, 1, &lacking, NULL, NULL, &code);
  SAME(code);
  if (unlinked && code) has_no_executable(unlinked);
  has_its_kernel(linked(compiled(program_of(NEEDS_N), NULL), NULL, NULL), device);
}

SCENARIO(states_binaries_of_each_type_are_loaded) {
  cl_program object = compiled(program_of(NEEDS_N), NULL), loaded = from_binary_of(object);
  has_no_executable(loaded);
  has_its_kernel(linked(loaded, NULL, NULL), device);
  loaded = from_binary_of(linked(object, NULL, NULL));
  show_build(loaded, device);
  OK(build(loaded, NULL, ""));
  has_its_kernel(loaded, device);
}

SCENARIO(states_a_binary_that_is_not_built_offers_what_the_driver_does) {
  cl_program program = program_of(NEEDS_N);
  OK(build(program, NULL, "-DN=1"));
  SAME(CODE(clCreateKernel, from_binary_of(program), "k") == CL_SUCCESS);
  // This is refused, and leaves the program as it was.
  cl_program loaded = from_binary_of(program);
  if (remote) (void)clCompileProgram(loaded, 0, NULL, "", 0, NULL, NULL, NULL, NULL);
  has_its_kernel(program, device);
}

SCENARIO(states_a_program_may_have_no_kernel) {
  cl_program program = program_of("int f(void) { return 1; }");
  OK(build(program, NULL, ""));
  EXPECT(INFO(clGetProgramInfo, program, CL_PROGRAM_NUM_KERNELS), 0);
  REQUIRE(CODE(clCreateKernel, program, "k") != CL_SUCCESS);
}

static cl_device_id two[2];

static bool has_two_devices(void) {
  cl_uint count = 0;
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, two, &count));
  return count >= 2;
}

static void use_two_devices(void) {
  REQUIRE(has_two_devices());
  context = MAKE(clCreateContext, NULL, 2, two, NULL, NULL);
}

SCENARIO_IF(has_two_devices, states_a_program_is_built_for_one_of_two_devices_and_then_the_other) {
  use_two_devices();
  for (size_t first = 0; first < 2; first++) {
    cl_program program = program_of(NEEDS_N);
    OK(build(program, &two[first], "-DN=1"));
    has_its_kernel(program, two[first]);
    show_build(program, two[!first]);
    OK(build(program, &two[!first], "-DN=2"));
    has_its_kernel(program, two[!first]);
    has_its_kernel(linked(compiled(program_of(NEEDS_N), &two[first]), &two[first], NULL), two[first]);
  }
}

SCENARIO_IF(has_two_devices, states_a_device_without_an_executable_is_refused) {
  use_two_devices();
  for (size_t good = 0; good < 2; good++) {
    cl_program program = program_of(NEEDS_N);
    cl_device_id other = two[!good];
    EXPECT(build(program, &other, ""), CL_BUILD_PROGRAM_FAILURE);
    OK(build(program, &two[good], "-DN=1"));
    // PoCL keeps one status for all devices.
    if (INFO(clGetProgramBuildInfo, program, other, CL_PROGRAM_BUILD_STATUS) == CL_BUILD_SUCCESS) continue;
    cl_kernel kernel = MAKE(clCreateKernel, program, "k");
    size_t size;
    OK(clSetKernelArg(kernel, 0, sizeof(cl_mem), NULL));
    SPECIFIED(clGetKernelWorkGroupInfo(kernel, other, CL_KERNEL_WORK_GROUP_SIZE, sizeof size, &size, NULL),
              CL_INVALID_PROGRAM_EXECUTABLE);
    SPECIFIED(
        clGetKernelWorkGroupInfo(kernel, other, CL_KERNEL_SPILL_MEM_SIZE_INTEL, sizeof size, &size, NULL),
        CL_INVALID_PROGRAM_EXECUTABLE);
    SPECIFIED(launch(MAKE(clCreateCommandQueue, context, other, 0), kernel, 1, ALONE),
              CL_INVALID_PROGRAM_EXECUTABLE);
  }
}

static char built_in[4096];

static bool has_ready_built_in_kernel(void) {
  OK(clGetDeviceInfo(device, CL_DEVICE_BUILT_IN_KERNELS, sizeof built_in, built_in, NULL));
  built_in[strcspn(built_in, ";")] = 0;
  // PoCL's must be built first, which another scenario does.
  return *built_in && !strstr(built_in, "pocl");
}

SCENARIO_IF(has_ready_built_in_kernel, states_a_built_in_kernel_needs_no_build) {
  REQUIRE(has_ready_built_in_kernel());
  cl_program program = MAKE(clCreateProgramWithBuiltInKernels, context, 1, &device, built_in);
  SAME(INFO(clGetKernelInfo, MAKE(clCreateKernel, program, built_in), CL_KERNEL_NUM_ARGS));
}
