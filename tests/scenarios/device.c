// Platforms, devices, contexts and handles.
#include "scenario.h"

SCENARIO(device_queries_give_the_drivers_answers_and_errors) {
  // Handles, what TeleCL cuts down, and what changes from run to run.
  const cl_uint differing[] = {CL_DEVICE_PLATFORM,
                               CL_DEVICE_NAME,
                               CL_DEVICE_VERSION,
                               CL_DEVICE_NUMERIC_VERSION,
                               CL_DEVICE_OPENCL_C_VERSION,
                               CL_DEVICE_OPENCL_C_ALL_VERSIONS,
                               CL_DEVICE_EXTENSIONS,
                               CL_DEVICE_EXTENSIONS_WITH_VERSION,
                               CL_DEVICE_SVM_CAPABILITIES,
                               CL_DEVICE_HOST_UNIFIED_MEMORY,
                               CL_DEVICE_GLOBAL_MEM_SIZE,
                               CL_DEVICE_MAX_MEM_ALLOC_SIZE,
                               CL_DEVICE_MAX_CLOCK_FREQUENCY,
                               CL_DEVICE_LUID_KHR};
  for (cl_uint name = CL_DEVICE_TYPE; name <= CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED; name++) {
    char value[1 << 14] = {0};
    size_t size = 0;
    cl_int code = clGetDeviceInfo(device, name, sizeof value, value, &size);
    for (size_t i = 0; i < COUNT(differing); i++) size *= differing[i] != name;
    // Drivers leave anything behind the names in these lists.
    bool has_padding = name == CL_DEVICE_ILS_WITH_VERSION ||
                       name == CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION || name == CL_DEVICE_OPENCL_C_FEATURES;
    printf("%#x: %d %zu %u\n", name, code, code ? 0 : size, code || has_padding ? 0 : digest(value, size));
  }
  SAME(clGetDeviceInfo(device, 0x7777, 0, NULL, &(size_t){0}));
  SAME(clGetPlatformInfo(platform, 0x7777, 0, NULL, &(size_t){0}));
}

SCENARIO(names_and_versions_fit_the_arrays_that_programs_use) {
  char text[1024] = {0};
  size_t size = 0;
  int major = 0, minor = 0, used = 0;
  OK(clGetDeviceInfo(device, CL_DEVICE_NAME, remote ? 64 : sizeof text, text, &size));
  EXPECT(size, strlen(text) + 1);
  printf("%.63s\n", text);
  EXPECT(clGetDeviceInfo(device, CL_DEVICE_NAME, size - 1, text, NULL), CL_INVALID_VALUE);
  OK(clGetPlatformInfo(platform, CL_PLATFORM_NAME, remote ? 64 : sizeof text, text, NULL));
  printf("%.7s\n", text);
  OK(clGetPlatformInfo(platform, CL_PLATFORM_VERSION, remote ? 64 : sizeof text, text, NULL));
  REQUIRE(sscanf(text, "OpenCL %d.%d%n", &major, &minor, &used) == 2 && text[used] == ' ');
  OK(clGetDeviceInfo(device, CL_DEVICE_VERSION, remote ? 43 : sizeof text, text, NULL));
  REQUIRE(sscanf(text, "OpenCL %d.%d%n", &major, &minor, &used) == 2 && text[used] == ' ');
}

SCENARIO(what_cannot_cross_a_network_is_not_advertised) {
  SPECIFIED(INFO(clGetDeviceInfo, device, CL_DEVICE_SVM_CAPABILITIES) &
                (CL_DEVICE_SVM_FINE_GRAIN_SYSTEM | CL_DEVICE_SVM_ATOMICS),
            0);
  SPECIFIED(has_extension("_gl_") || has_extension("external") || has_extension("multi_device"), false);
  SAME(has_extension("cl_khr_fp64"));
  SAME(has_extension("cl_khr_int64_base_atomics"));
  SAME(has_extension("cl_khr_device_uuid"));
}

SCENARIO(devices_are_found_by_type) {
  const cl_device_type types[] = {CL_DEVICE_TYPE_DEFAULT, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU,
                                  CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_ALL};
  cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
  for (size_t i = 0; i < COUNT(types); i++) {
    cl_uint count = 0;
    SAME(clGetDeviceIDs(platform, types[i], 0, NULL, &count));
    // Intel's GPU runtime counts every device as the default one.
    SAME(types[i] == CL_DEVICE_TYPE_DEFAULT ? count > 0 : count);
    SAME(CODE(clCreateContextFromType, properties, types[i], NULL, NULL));
  }
  SPECIFIED(clGetDeviceIDs(platform, 0, 1, &device, NULL), CL_INVALID_DEVICE_TYPE);
  EXPECT(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, &device, NULL), CL_INVALID_VALUE);
}

static atomic_int destroyed;
static void note_destruction(cl_context gone, void *turn) {
  (void)gone;
  EXPECT(destroyed++, (intptr_t)turn);
}

SCENARIO(a_context_keeps_its_properties_and_lives_while_its_objects_do) {
  cl_context_properties given[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0}, got[8];
  size_t size = 0;
  cl_context own = MAKE(clCreateContext, given, 1, &device, NULL, NULL);
  OK(clGetContextInfo(own, CL_CONTEXT_PROPERTIES, sizeof got, got, &size));
  REQUIRE(size == sizeof given && !memcmp(given, got, size));
  OK(clSetContextDestructorCallback(own, note_destruction, (void *)1));
  OK(clSetContextDestructorCallback(own, note_destruction, (void *)0));
  cl_mem buffer = MAKE(clCreateBuffer, own, 0, 16, NULL);
  OK(clReleaseContext(own));
  EXPECT(INFO(clGetMemObjectInfo, buffer, CL_MEM_CONTEXT), own);
  SPECIFIED(INFO(clGetContextInfo, own, CL_CONTEXT_NUM_DEVICES) + destroyed, 1);
  OK(clReleaseMemObject(buffer));
  await_count(&destroyed, 2);
}

SCENARIO(a_contexts_properties_are_forwarded_or_refused) {
  cl_context_properties unknown[] = {0x7777, 1, 0};
  cl_context_properties twice[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, CL_CONTEXT_PLATFORM,
                                   (cl_context_properties)platform, 0};
  cl_context_properties diagnostics[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform,
                                         CL_CONTEXT_SHOW_DIAGNOSTICS_INTEL, 1, 0};
  cl_context_properties sync[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform,
                                  CL_CONTEXT_INTEROP_USER_SYNC, CL_TRUE, 0};
  SPECIFIED(CODE(clCreateContext, unknown, 1, &device, NULL, NULL), CL_INVALID_PROPERTY);
  SPECIFIED(CODE(clCreateContext, twice, 1, &device, NULL, NULL), CL_INVALID_PROPERTY);
  SAME(CODE(clCreateContext, diagnostics, 1, &device, NULL, NULL));
  SAME(CODE(clCreateContext, sync, 1, &device, NULL, NULL));
  SPECIFIED(CODE(clCreateContext, NULL, 1, &device, NULL, &device), CL_INVALID_VALUE);
}

static atomic_int messages;
static void note_message(const char *text, const void *extra, size_t size, void *data) {
  (void)extra, (void)size;
  messages += data == &messages && text[0];
}

// The CPU drivers never call it.
static bool is_gpu(void) { return INFO(clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU; }

SCENARIO_IF(is_gpu, the_drivers_messages_reach_a_contexts_callback) {
  context = MAKE(clCreateContext, NULL, 1, &device, note_message, &messages);
  queue = queue_with(0);
  cl_kernel kernel = kernel_of(
      "kernel void k(global int *v, local int *l) { l[*v] = 1; barrier(CLK_LOCAL_MEM_FENCE); *v = *l; }", "");
  SET(kernel, 0, zeroed(4));
  OK(clSetKernelArg(kernel, 1, 64 * MIB, NULL));
  SAME(launch(queue, kernel, 1, ALONE));
  await_count(&messages, 1);
}

SCENARIO(a_wrong_foreign_or_released_handle_gives_its_error) {
  // Another vendor's object: a dispatch pointer of its own, then anything.
  void *other_table[256] = {0}, *foreign_object[4] = {other_table}, *foreign = foreign_object;
  cl_mem buffer = zeroed(16), released = zeroed(16);
  cl_kernel kernel = adder(), released_kernel = adder();
  cl_event ended;
  cl_command_queue closed = queue_with(0);
  OK(clEnqueueCopyBuffer(queue, buffer, released, 0, 0, 4, 0, NULL, &ended));
  OK(clFinish(queue));
  OK(clReleaseEvent(ended));
  OK(clReleaseMemObject(released));
  OK(clReleaseKernel(released_kernel));
  OK(clReleaseCommandQueue(closed));
  void *const buffers[] = {foreign, released, kernel, NULL, (void *)8};
  for (size_t i = 0; i < COUNT(buffers); i++) {
    SPECIFIED(clEnqueueCopyBuffer(queue, buffer, buffers[i], 0, 0, 4, ALONE), CL_INVALID_MEM_OBJECT);
    SPECIFIED(clSetKernelArg(kernel, 0, sizeof(cl_mem), &buffers[i]),
              buffers[i] ? CL_INVALID_MEM_OBJECT : CL_SUCCESS);
    SPECIFIED(clEnqueueMarkerWithWaitList(queue, 1, (const cl_event *)&buffers[i], NULL),
              CL_INVALID_EVENT_WAIT_LIST);
    SPECIFIED(CODE(clCreateCommandQueue, context, buffers[i], 0), CL_INVALID_DEVICE);
  }
  SPECIFIED(clReleaseMemObject(released), CL_INVALID_MEM_OBJECT);
  SPECIFIED(clRetainEvent(ended), CL_INVALID_EVENT);
  SPECIFIED(clWaitForEvents(1, &ended), CL_INVALID_EVENT);
  SPECIFIED(clFinish(closed), CL_INVALID_COMMAND_QUEUE);
  SPECIFIED(clFinish((cl_command_queue)buffer), CL_INVALID_COMMAND_QUEUE);
  SPECIFIED(launch(queue, released_kernel, 1, ALONE), CL_INVALID_KERNEL);
  SPECIFIED(clBuildProgram((cl_program)kernel, 0, NULL, "", NULL, NULL), CL_INVALID_PROGRAM);
  SPECIFIED(CODE(clCreateBuffer, (cl_context)queue, 0, 4, NULL), CL_INVALID_CONTEXT);
  SPECIFIED(clReleaseSampler((cl_sampler)buffer), CL_INVALID_SAMPLER);
  EXPECT(first_word(buffer), 0);
}

static bool has_sub_devices(void) {
  return INFO(clGetDeviceInfo, device, CL_DEVICE_PARTITION_MAX_SUB_DEVICES) > 1;
}

static const cl_device_partition_property TWO_CORES[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1,
                                                         CL_DEVICE_PARTITION_BY_COUNTS_LIST_END, 0};

SCENARIO_IF(has_sub_devices, a_program_is_built_for_one_of_two_sub_devices) {
  const char *source = "kernel void k(global uint *v) { *v = 7; }";
  cl_device_id parts[2];
  OK(clCreateSubDevices(device, TWO_CORES, 2, parts, NULL));
  context = MAKE(clCreateContext, NULL, 2, parts, NULL, NULL);
  for (size_t i = 0; i < 2; i++) {
    cl_program program = MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
    OK(clBuildProgram(program, 1, &parts[i], "", NULL, NULL));
    cl_kernel kernel = MAKE(clCreateKernel, program, "k");
    cl_mem result = zeroed(4);
    SET(kernel, 0, result);
    queue = MAKE(clCreateCommandQueueWithProperties, context, parts[i], NULL);
    OK(launch(queue, kernel, 1, ALONE));
    EXPECT(first_word(result), 7);
  }
}

SCENARIO_IF(has_sub_devices, sub_devices_share_a_context_and_work_as_any_device) {
  cl_device_id parts[2];
  cl_uint count = 0;
  OK(clCreateSubDevices(device, TWO_CORES, 0, NULL, &count));
  EXPECT(count, 2);
  OK(clCreateSubDevices(device, TWO_CORES, 2, parts, NULL));
  EXPECT(INFO(clGetDeviceInfo, parts[1], CL_DEVICE_PARENT_DEVICE), device);
  SAME(INFO(clGetDeviceInfo, parts[1], CL_DEVICE_MAX_COMPUTE_UNITS));
  SPECIFIED(CODE(clCreateCommandQueue, context, parts[0], 0), CL_INVALID_DEVICE);
  context = MAKE(clCreateContext, NULL, 2, parts, NULL, NULL);
  cl_kernel kernel = adder();
  cl_mem counter = zeroed(4);
  SET(kernel, 0, counter);
  SET(kernel, 1, 3);
  for (size_t i = 0; i < 2; i++) {
    queue = MAKE(clCreateCommandQueueWithProperties, context, parts[i], NULL);
    EXPECT(INFO(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE), parts[i]);
    OK(launch(queue, kernel, 1, ALONE));
    EXPECT(first_word(counter), 3 * (i + 1));
  }
}

static bool has_timers(void) {
  cl_ulong resolution = 0;
  clGetPlatformInfo(platform, CL_PLATFORM_HOST_TIMER_RESOLUTION, sizeof resolution, &resolution, NULL);
  return resolution;
}

SCENARIO(timers_are_refused_first_for_being_absent) {
  SPECIFIED(clGetDeviceAndHostTimer(device, NULL, NULL),
            has_timers() ? CL_INVALID_VALUE : CL_INVALID_OPERATION);
}

SCENARIO_IF(has_timers, a_held_command_was_queued_when_it_was_enqueued) {
  cl_event gate = MAKE(clCreateUserEvent, context), filled;
  cl_ulong now = 0, on_host = 0;
  OK(clEnqueueFillBuffer(queue_with(CL_QUEUE_PROFILING_ENABLE), zeroed(4), "", 1, 0, 4, 1, &gate, &filled));
  OK(clGetDeviceAndHostTimer(device, &now, &on_host));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clWaitForEvents(1, &filled));
  REQUIRE(INFO(clGetEventProfilingInfo, filled, CL_PROFILING_COMMAND_QUEUED) <= now);
  REQUIRE(INFO(clGetEventProfilingInfo, filled, CL_PROFILING_COMMAND_START) >= now);
}

SCENARIO_IF(has_timers, timers_move_forward) {
  cl_ulong on_device = 0, before = 0, after = 0;
  OK(clGetDeviceAndHostTimer(device, &on_device, &before));
  usleep(2000);
  OK(clGetHostTimer(device, &after));
  REQUIRE(on_device > 0 && after > before);
  EXPECT(clGetHostTimer(device, NULL), CL_INVALID_VALUE);
}

PROGRAM(show_what_vendors_add) {
  cl_name_version listed[64];
  size_t size = 0, free_kib[2] = {0};
  cl_ulong cores = 0;
  OK(clGetPlatformInfo(platform, CL_PLATFORM_EXTENSIONS_WITH_VERSION, sizeof listed, listed, NULL));
  printf("platform's %s %u\n", listed->name, CL_VERSION_MAJOR(listed->version));
  OK(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS_WITH_VERSION, sizeof listed, listed, &size));
  for (size_t i = 0; i < size / sizeof *listed; i++) {
    REQUIRE(has_extension(listed[i].name));
    printf("%s %u\n", listed[i].name, CL_VERSION_MAJOR(listed[i].version));
  }
  clGetDeviceInfo(device, CL_DEVICE_COMPUTE_UNITS_BITFIELD_ARM, sizeof cores, &cores, NULL);
  OK(clGetDeviceInfo(device, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, sizeof free_kib, free_kib, NULL));
  EXPECT(INFO(clGetDeviceInfo, device, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD), free_kib[0]);
  printf("cores %#zx\nfree MiB %zu %zu\n", (size_t)cores, free_kib[0] / KIB, free_kib[1] / KIB);
}

SCENARIO(the_version_is_the_drivers) {
  char text[1024];
  OK(clGetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof text, text, NULL));
  printf("%.10s\n", text);
  OK(clGetDeviceInfo(device, CL_DEVICE_VERSION, sizeof text, text, NULL));
  printf("%.10s\n", text);
  OK(clGetDeviceInfo(device, CL_DEVICE_OPENCL_C_VERSION, sizeof text, text, NULL));
  printf("%.12s\n", text);
  SAME(ability(CL_DEVICE_NUMERIC_VERSION));
}

SCENARIO_IF(has_opencl_3_1, opencl_3_1_has_its_call_and_its_rules) {
  // The loader may be older, so this calls as a loader does. The function follows the 149 of OpenCL 3.0.
  typedef cl_int (*Suggest)(cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, size_t *);
  // Intel's runtime leaves that slot empty, and is asked through its extension.
  const Suggest suggest =
      remote ? (*(Suggest *const *)queue)[149]
             : (Suggest)clGetExtensionFunctionAddressForPlatform(platform, "clGetKernelSuggestedLocalWorkSizeKHR");
  cl_kernel kernel = kernel_of("kernel void k(global uint *v, local uint *unused) { *v = __OPENCL_C_VERSION__; }", "-cl-std=CL3.1");
  cl_mem buffer = zeroed(4);
  size_t local = 0;
  SET(kernel, 0, buffer);
  OK(clSetKernelArg(kernel, 1, 0, NULL));
  OK(suggest(queue, kernel, 1, NULL, &(size_t){4096}, &local));
  SAME(local);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(buffer), 310);
}
