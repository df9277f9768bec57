// Kernels, their arguments and their launches.
#include "scenario.h"

static const char *const EVERY_KIND =
    "typedef struct { int a[5]; short b; } Six; typedef uint Count;\n"
    "kernel void k(global long *out, constant int *in, local int *scratch, char c, float4 f, Six s, Count n, global int *none) {\n"
    "  scratch[0] = in[0]; barrier(CLK_LOCAL_MEM_FENCE);\n"
    "  out[0] = scratch[0] + c + (long)f.w + s.a[4] + s.b + n + (none == 0);\n}";

SCENARIO(arguments_of_every_kind_arrive) {
  struct {
    cl_int a[5];
    cl_short b;
  } six = {{0, 0, 0, 0, 10000}, 200};
  cl_kernel kernel = kernel_of(EVERY_KIND, "");
  cl_mem out = zeroed(8);
  SET(kernel, 0, out);
  SET(kernel, 1, MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4, &(cl_int){3000000}));
  OK(clSetKernelArg(kernel, 2, 64, NULL));
  SET(kernel, 3, (cl_char)40);
  SET(kernel, 4, ((cl_float4){{0, 0, 0, 500000}}));
  SET(kernel, 5, six);
  SET(kernel, 6, 6000);
  OK(clSetKernelArg(kernel, 7, sizeof(cl_mem), NULL));
  OK(clEnqueueTask(queue, kernel, ALONE));
  EXPECT(first_word(out), 3516241);
}

SCENARIO(wrong_and_missing_arguments_are_refused) {
  cl_kernel kernel = kernel_of(EVERY_KIND, "");
  cl_mem out = zeroed(8);
  char bytes[32] = {0};
  SET(kernel, 0, out);
  EXPECT(launch(queue, kernel, 1, ALONE), CL_INVALID_KERNEL_ARGS);
  EXPECT(clSetKernelArg(kernel, 8, 4, bytes), CL_INVALID_ARG_INDEX);
  EXPECT(clSetKernelArg(kernel, 0, 4, bytes), CL_INVALID_ARG_SIZE);
  EXPECT(clSetKernelArg(kernel, 3, 4, bytes), CL_INVALID_ARG_SIZE);
  EXPECT(clSetKernelArg(kernel, 4, 32, bytes), CL_INVALID_ARG_SIZE);
  SAME(clSetKernelArg(kernel, 6, 8, bytes));
  SAME(clSetKernelArg(kernel, 5, 8, bytes));
  if (!has_opencl_3_1()) SPECIFIED(clSetKernelArg(kernel, 2, 0, NULL), CL_INVALID_ARG_SIZE);
  SPECIFIED(clSetKernelArg(kernel, 2, 8, bytes), CL_INVALID_ARG_VALUE);
  SPECIFIED(clSetKernelArg(kernel, 3, 1, NULL), CL_INVALID_ARG_VALUE);
}

static void pass_a_handle_as_a_number(cl_program program) {
  cl_kernel kernel = MAKE(clCreateKernel, program, "k");
  cl_mem out = zeroed(16);
  cl_ulong got[2] = {0};
  SET(kernel, 0, out);
  SET(kernel, 1, out);
  SET(kernel, 2, out);
  OK(launch(queue, kernel, 1, ALONE));
  OK(launch(queue, MAKE(clCreateKernel, program, "bare"), 1, ALONE));
  OK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof got, got, ALONE));
  REQUIRE(got[0] == (uintptr_t)out && got[1] == (uintptr_t)out);
}

SCENARIO(a_number_that_equals_a_handle_arrives_as_that_number) {
  cl_program program = program_of(
      "typedef ulong Id; kernel void bare() {} kernel void k(global ulong *v, ulong n, Id id) { v[0] = n; v[1] = id; }");
  OK(clBuildProgram(program, 0, NULL, "-DANY", NULL, NULL));
  pass_a_handle_as_a_number(program);

  size_t size = INFO(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
  const unsigned char *binary = random_bytes(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  program = MAKE(clCreateProgramWithBinary, context, 1, &device, &size, &binary, NULL);
  OK(clBuildProgram(program, 0, NULL, "-DANY", NULL, NULL));
  pass_a_handle_as_a_number(program);
}

SCENARIO(a_clone_starts_with_the_arguments_and_then_goes_its_own_way) {
  cl_kernel kernel = adder();
  cl_mem counter = zeroed(4);
  SET(kernel, 0, counter);
  SET(kernel, 1, 1);
  cl_kernel clone = MAKE(clCloneKernel, kernel);
  SET(kernel, 1, 10);
  OK(launch(queue, clone, 1, ALONE));
  SET(clone, 1, 100);
  OK(launch(queue, kernel, 1, ALONE));
  OK(clReleaseKernel(kernel));
  OK(launch(queue, clone, 1, ALONE));
  EXPECT(first_word(counter), 111);
}

SCENARIO(a_held_launch_keeps_the_arguments_that_it_was_given) {
  cl_event gate = MAKE(clCreateUserEvent, context);
  cl_kernel kernel = adder();
  cl_mem first = zeroed(4), second = zeroed(4);
  SET(kernel, 0, first);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 1, 1, &gate, NULL));
  SET(kernel, 0, second);
  SET(kernel, 1, 2);
  OK(launch(queue, kernel, 1, ALONE));
  OK(clReleaseKernel(kernel));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  REQUIRE(first_word(first) == 1 && first_word(second) == 2);
}

SCENARIO(a_bad_launch_fails_its_own_call_and_the_queue_goes_on) {
  const size_t most = INFO(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE), large[] = {most, 2},
               huge = SIZE_MAX, two = 2, three = 3;
  cl_event gate = MAKE(clCreateUserEvent, context);
  cl_kernel kernel = adder();
  cl_mem counter = zeroed(64);
  SET(kernel, 0, counter);
  SET(kernel, 1, 1);
  for (int held = 0; held < 2; held++) {
    OK(launch(queue, kernel, 1, held, held ? &gate : NULL, NULL));
    OK(launch(queue, kernel, 1, ALONE));
    EXPECT(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, large, large, ALONE), CL_INVALID_WORK_GROUP_SIZE);
    EXPECT(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &three, &two, ALONE), CL_INVALID_WORK_GROUP_SIZE);
    EXPECT(clEnqueueNDRangeKernel(queue, kernel, 4, NULL, large, NULL, ALONE), CL_INVALID_WORK_DIMENSION);
    SPECIFIED(clEnqueueNDRangeKernel(queue, kernel, 1, &huge, &two, NULL, ALONE), CL_INVALID_GLOBAL_OFFSET);
    EXPECT(launch(queue, kernel, 0, ALONE), CL_SUCCESS);
  }
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT(first_word(counter), 4);
}

SCENARIO(a_launch_has_its_offset_and_its_groups) {
  cl_kernel kernel = kernel_of(
      "kernel void k(global uint *v) { v[(get_global_id(2) * 8 + get_global_id(1)) * 8 + get_global_id(0)] =\n"
      "  get_group_id(0) + 10 * get_local_id(1) + 100 * get_global_offset(2); }",
      "");
  cl_mem out = zeroed(4 * 512);
  SET(kernel, 0, out);
  OK(clEnqueueNDRangeKernel(queue, kernel, 3, (size_t[]){1, 2, 3}, (size_t[]){6, 4, 2}, (size_t[]){2, 2, 1},
                            ALONE));
  SAME(contents(out));
}

SCENARIO(kernel_queries_give_the_drivers_answers) {
  cl_kernel kernel = kernel_of(EVERY_KIND, "-cl-kernel-arg-info");
  char text[64];
  SAME(INFO(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS));
  SAME(INFO(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME));
  SAME(INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE));
  SAME(INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE));
  SPECIFIED(INFO(clGetKernelWorkGroupInfo, kernel, NULL, CL_KERNEL_WORK_GROUP_SIZE),
            INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE));
  SAME(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_GLOBAL_WORK_SIZE, sizeof text, text, NULL));
  for (size_t size = 0; size <= 2048; size += 1024) {
    if (size) OK(clSetKernelArg(kernel, 2, size, NULL));
    SAME(INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE));
  }
  for (cl_uint index = 0; index < 8; index++) {
    SAME(INFO(clGetKernelArgInfo, kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER));
    OK(clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_TYPE_NAME, sizeof text, text, NULL));
    puts(text);
  }
  SPECIFIED(clGetKernelArgInfo(kernel, 8, CL_KERNEL_ARG_NAME, sizeof text, text, NULL), CL_INVALID_ARG_INDEX);
}

SCENARIO(argument_info_is_there_only_where_the_driver_gives_it) {
  const char *const options[] = {NULL, "", "-DANY"};
  char name[8];
  for (size_t i = 0; i < COUNT(options); i++) {
    cl_kernel kernel = kernel_of("kernel void k(global int *v) { *v = 1; }", options[i]);
    SAME(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_NAME, sizeof name, name, NULL));
  }
}

static bool has_sub_groups(void) { return ability(CL_DEVICE_MAX_NUM_SUB_GROUPS); }

SCENARIO_IF(has_sub_groups, sub_group_queries_give_the_drivers_answers) {
  cl_kernel kernel = adder();
  size_t local[] = {16, 2, 1}, count = 2, shape[3] = {0};
  SAME(INFO(clGetKernelSubGroupInfo, kernel, device, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, sizeof local,
            local));
  SAME(INFO(clGetKernelSubGroupInfo, kernel, device, CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE, 2 * sizeof *local,
            local));
  SAME(INFO(clGetKernelSubGroupInfo, kernel, device, CL_KERNEL_MAX_NUM_SUB_GROUPS, 0, NULL));
  SAME(clGetKernelSubGroupInfo(kernel, device, CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT, sizeof count, &count,
                               2 * sizeof *shape, shape, NULL));
  SAME(digest(shape, sizeof shape));
}

static bool suggests_local_sizes(void) { return has_extension("cl_khr_suggested_local_work_size"); }

SCENARIO_IF(suggests_local_sizes, the_suggested_local_size_is_the_drivers) {
  clGetKernelSuggestedLocalWorkSizeKHR_fn suggest =
      clGetExtensionFunctionAddressForPlatform(platform, "clGetKernelSuggestedLocalWorkSizeKHR");
  cl_kernel kernel = adder();
  size_t local[2] = {0};
  SET(kernel, 0, zeroed(4));
  SET(kernel, 1, 1);
  OK(suggest(queue, kernel, 2, NULL, (size_t[]){640, 480}, local));
  printf("%zu %zu\n", local[0], local[1]);
}

SCENARIO(a_kernels_output_is_printed_by_the_time_that_it_has_finished) {
  cl_kernel kernel = kernel_of("kernel void k(int n) { printf(\"kernel %d\\n\", n); }", "");
  for (cl_int n = 0; n < 3; n++) {
    SET(kernel, 0, n + (cl_int)parameter);
    OK(launch(queue, kernel, 1, ALONE));
    OK(clFinish(queue));
    puts("host");
  }
}

// The worker gives the driver only the arguments that have changed, and takes a short way for most launches.
SCENARIO(each_launch_of_a_stream_has_its_own_arguments) {
  cl_kernel kernels[2] = {
      kernel_of("kernel void k(global uint *v, global uint *maybe, local uint *room, uint n, uint2 pair) {\n"
                "  room[0] = n + pair.y + (maybe ? maybe[0] : 9) + get_global_id(0) + get_global_size(1);\n"
                "  if (get_global_id(1) == get_global_offset(1)) v[0] = v[0] * 31 + room[0];\n"
                "}",
                "")};
  cl_program program = (cl_program)INFO(clGetKernelInfo, kernels[0], CL_KERNEL_PROGRAM);
  kernels[1] = MAKE(clCreateKernel, program, "k");
  cl_mem buffers[2] = {zeroed(4), zeroed(4)};
  cl_event gate = NULL;
  for (cl_uint i = 0; i < 1500; i++) {
    cl_kernel kernel = kernels[random_below(2)];
    const size_t offset[] = {random_below(3), 1}, global[] = {1, 1 + random_below(2)}, local[] = {1, 1};
    SET(kernel, 0, buffers[random_below(8) == 0]);
    SET(kernel, 1, random_below(4) ? buffers[1] : NULL);
    OK(clSetKernelArg(kernel, 2, 4 << random_below(2), NULL));
    SET(kernel, 3, i / 3);
    SET(kernel, 4, ((cl_uint2){{0, random_below(2)}}));
    if (i == 700) {
      gate = MAKE(clCreateUserEvent, context);
      OK(clEnqueueFillBuffer(queue, buffers[0], &i, sizeof i, 0, sizeof i, 1, &gate, NULL));
    }
    OK(clEnqueueNDRangeKernel(queue, kernel, 2, i % 5 ? NULL : offset, global, local, ALONE));
    if (i == 800) OK(clSetUserEventStatus(gate, CL_COMPLETE));
    if (i % 300 == 299) {
      SAME(first_word(buffers[0]));
      SAME(first_word(buffers[1]));
      OK(clReleaseMemObject(buffers[1]));
      buffers[1] = zeroed(4);
    }
  }
}
