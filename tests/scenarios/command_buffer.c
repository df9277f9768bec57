// Command buffers. Most drivers lack them at this revision, so these run only through TeleCL, and check their own results.
#include "usm.h"

#include "command_buffer.h"

enum { WORDS = 64, BYTES = WORDS * sizeof(cl_uint) };

static Commands begin(cl_ulong flags) {
  return MAKE(create_commands, 1, &queue, (const cl_ulong[]){BUFFER_FLAGS, flags, 0});
}

// Its effect depends on the order of its launches.
static cl_kernel mixer(void) {
  return kernel_of("kernel void k(global uint *v, uint n) { v[get_global_id(0)] = 3 * v[get_global_id(0)] + n; }", "");
}

static Launch record_mix(Commands commands, cl_kernel kernel, cl_uint n) {
  Launch made = NULL;
  SET(kernel, 1, n);
  OK(record_launch(commands, NULL, NULL, kernel, 1, NULL, &(size_t){WORDS}, NULL, 0, NULL, NULL, &made));
  return made;
}

static void run_on(cl_command_queue on, Commands commands) {
  OK(enqueue_commands(1, &on, commands, ALONE));
  OK(clFinish(on));
}

static cl_uint word_at(cl_mem buffer, size_t index) {
  cl_uint word;
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, index * sizeof word, sizeof word, &word, ALONE));
  return word;
}

static cl_int update(Commands commands, LaunchChange change) {
  return update_launches(commands, 1, &(cl_uint){0}, &(const LaunchChange *){&change});
}

SCENARIO(a_command_buffer_runs_in_order_on_each_kind_of_queue) {
  if (!remote) return;
  REQUIRE(has_extension("cl_khr_command_buffer") && has_extension("cl_khr_command_buffer_mutable_dispatch"));
  cl_mem scratch = zeroed(BYTES), out = zeroed(BYTES);
  cl_kernel kernel = mixer();
  Commands commands = begin(0);
  const size_t origin[] = {0, 0, 0}, region[] = {4, 2, 1};
  SET(kernel, 0, scratch);
  OK(record_fill(commands, NULL, NULL, scratch, &(cl_uint){1}, 4, 0, BYTES, UNNAMED));
  record_mix(commands, kernel, 2), record_mix(commands, kernel, 7);
  OK(record_copy(commands, NULL, NULL, scratch, out, 0, BYTES / 2, BYTES / 2, UNNAMED));
  record_mix(commands, kernel, 0);
  OK(record_rectangle(commands, NULL, NULL, scratch, out, origin, origin, region, 4, 0, 8, 0, UNNAMED));
  OK(finalize_commands(commands));
  SET(kernel, 1, 99u);
  OK(clReleaseKernel(kernel));
  for (cl_command_queue_properties flags = 0; flags < 4; flags++) {
    if (flags & ~ability(CL_DEVICE_QUEUE_PROPERTIES)) continue;
    OK(clEnqueueFillBuffer(queue, out, "", 1, 0, BYTES, ALONE));
    OK(clFinish(queue));
    run_on(queue_with(flags), commands);
    const cl_uint *words = MAKE(clEnqueueMapBuffer, queue, out, CL_TRUE, CL_MAP_READ, 0, BYTES, ALONE);
    for (int i = 0; i < WORDS; i++) EXPECT(words[i], i >= WORDS / 2 ? 22 : i == 0 || i == 2 ? 66 : 0);
    OK(clEnqueueUnmapMemObject(queue, out, (void *)words, ALONE));
  }
  Commands empty = begin(0);
  OK(finalize_commands(empty));
  run_on(queue, empty);
}

SCENARIO(a_held_command_buffer_keeps_its_launches_through_an_update) {
  if (!remote) return;
  cl_mem buffer = zeroed(BYTES);
  cl_kernel kernel = mixer();
  Commands commands = begin(MUTABLE | SIMULTANEOUS);
  SET(kernel, 0, buffer);
  Launch first = record_mix(commands, kernel, 1);
  record_mix(commands, kernel, 2);
  OK(finalize_commands(commands));
  cl_event gates[] = {MAKE(clCreateUserEvent, context), MAKE(clCreateUserEvent, context)}, done, refused;
  cl_command_queue profiled = queue_with(CL_QUEUE_PROFILING_ENABLE),
                   other = queue_with(ability(CL_DEVICE_QUEUE_PROPERTIES) & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  OK(enqueue_commands(1, &other, commands, 1, &gates[1], &refused));
  OK(enqueue_commands(0, NULL, commands, 1, &refused, NULL));
  OK(enqueue_commands(1, &profiled, commands, 1, &gates[0], NULL));
  OK(update(commands, (LaunchChange){first, 1, .argument_list = &(Setting){1, 4, &(cl_uint){10}}}));
  OK(enqueue_commands(1, &profiled, commands, 0, NULL, &done));
  OK(release_commands(commands));
  OK(clSetUserEventStatus(gates[1], -1));
  EXPECT(clWaitForEvents(1, &refused), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  OK(clFinish(other));
  EXPECT(first_word(buffer), 0);
  OK(clSetUserEventStatus(gates[0], CL_COMPLETE));
  OK(clWaitForEvents(1, &done));
  EXPECT(first_word(buffer), 3 * (3 * 5 + 10) + 2);
  EXPECT(INFO(clGetEventInfo, done, CL_EVENT_COMMAND_TYPE), BUFFER_COMMAND);
  for (cl_uint time = CL_PROFILING_COMMAND_QUEUED; time < CL_PROFILING_COMMAND_END; time++)
    REQUIRE(INFO(clGetEventProfilingInfo, done, time) <= INFO(clGetEventProfilingInfo, done, time + 1));
}

SCENARIO(a_command_buffers_update_is_whole_or_nothing) {
  if (!remote) return;
  cl_mem buffer = zeroed(BYTES);
  cl_kernel kernel = mixer();
  Commands commands = begin(MUTABLE);
  Launch fixed, deferred;
  const cl_ulong only_arguments[] = {UPDATABLE_FIELDS, ARGUMENTS, 0};
  const size_t all = WORDS, some = 8, huge = 1 << 20;
  SET(kernel, 1, 1u);
  EXPECT(record_launch(commands, NULL, NULL, kernel, 1, NULL, &all, NULL, UNNAMED), CL_INVALID_KERNEL_ARGS);
  OK(record_launch(commands, NULL, only_arguments, kernel, 1, NULL, &all, NULL, 0, NULL, NULL, &deferred));
  SET(kernel, 0, buffer);
  fixed = record_mix(commands, kernel, 2);
  EXPECT(update(commands, (LaunchChange){fixed, .global = &some}), CL_INVALID_OPERATION);
  OK(finalize_commands(commands));
  EXPECT(INFO(commands_info, commands, BUFFER_STATE), FINALIZED);
  EXPECT(enqueue_commands(0, NULL, commands, ALONE), CL_INVALID_OPERATION);
  OK(update(commands, (LaunchChange){deferred, 1, .argument_list = &(Setting){0, sizeof buffer, &buffer}}));
  EXPECT(INFO(commands_info, commands, BUFFER_STATE), EXECUTABLE);

  const LaunchChange good = {fixed, .offset = &some, .global = &some}, forbidden = {deferred, .global = &some};
  EXPECT(update_launches(commands, 2, (cl_uint[]){0, 0}, (const LaunchChange *[]){&good, &forbidden}), CL_INVALID_OPERATION);
  EXPECT(update(commands, (LaunchChange){fixed, .global = &huge, .local = &huge}), CL_INVALID_WORK_ITEM_SIZE);
  EXPECT(update(commands, (LaunchChange){fixed, 1, .argument_list = &(Setting){2, 4, &all}}), CL_INVALID_ARG_INDEX);
  EXPECT(update(commands, (LaunchChange){fixed, .dimensions = 2}), CL_INVALID_OPERATION);
  EXPECT(update(commands, (LaunchChange){record_mix(begin(MUTABLE), kernel, 0), .global = &some}), BAD_LAUNCH);
  EXPECT(INFO(launch_info, fixed, LAUNCH_GLOBAL_SIZE), WORDS);
  OK(update(commands, good));
  run_on(queue, commands);
  for (size_t i = 0; i < 3 * some; i += some) EXPECT(word_at(buffer, i), i == some ? 5 : 1);
  OK(release_commands(commands));
  EXPECT(launch_info(fixed, LAUNCH_GLOBAL_SIZE, 0, NULL, NULL), BAD_LAUNCH);
}

SCENARIO(a_wrong_command_is_refused_as_it_is_recorded) {
  if (!remote) return;
  cl_mem buffer = zeroed(BYTES);
  cl_kernel kernel = mixer();
  Commands commands = begin(0);
  cl_uint point;
  SET(kernel, 0, buffer);
  SET(kernel, 1, 4u);
  EXPECT(CODE(create_commands, 1, &queue, (const cl_ulong[]){BUFFER_FLAGS, 1 << 20, 0}), CL_INVALID_VALUE);
  EXPECT(record_copy(commands, NULL, NULL, buffer, buffer, 0, 4, 8, UNNAMED), CL_MEM_COPY_OVERLAP);
  EXPECT(record_fill(commands, NULL, NULL, buffer, "", 1, 1, BYTES, UNNAMED), CL_INVALID_VALUE);
  EXPECT(record_fill(commands, queue, NULL, buffer, "", 1, 0, BYTES, UNNAMED), CL_INVALID_COMMAND_QUEUE);
  EXPECT(record_fill((Commands)buffer, NULL, NULL, buffer, "", 1, 0, BYTES, UNNAMED), BAD_BUFFER);
  EXPECT(record_launch(commands, NULL, NULL, kernel, 1, NULL, &(size_t){WORDS}, &(size_t){5}, UNNAMED),
         CL_INVALID_WORK_GROUP_SIZE);
  OK(record_launch(commands, NULL, NULL, kernel, 1, NULL, &(size_t){WORDS}, NULL, 0, NULL, &point, NULL));
  EXPECT(record_fill(commands, NULL, NULL, buffer, "", 1, 0, 4, 1, &(cl_uint){point + 1}, NULL, NULL), BAD_SYNC_POINTS);
  EXPECT(enqueue_commands(0, NULL, commands, ALONE), CL_INVALID_OPERATION);
  OK(finalize_commands(commands));
  EXPECT(record_fill(commands, NULL, NULL, buffer, "", 1, 0, 4, 1, &point, NULL, NULL), CL_INVALID_OPERATION);
  run_on(queue, commands);
  EXPECT(first_word(buffer), 4);
}

SCENARIO_IF(has_images, a_command_buffer_fills_and_copies_images) {
  if (!remote) return;
  const cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
  const cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 8};
  cl_mem images[2], buffer = zeroed(BYTES);
  for (int i = 0; i < 2; i++) images[i] = MAKE(clCreateImage, context, 0, &format, &shape, NULL);
  const size_t origin[] = {0, 0, 0}, all[] = {8, 8, 1}, row[] = {8, 1, 1}, second_row[] = {0, 1, 0};
  Commands commands = begin(0);
  OK(record_to_image(commands, NULL, NULL, buffer, images[1], 0, origin, all, UNNAMED));
  OK(record_image_fill(commands, NULL, NULL, images[0], (cl_uint[]){1, 2, 3, 4}, origin, all, UNNAMED));
  OK(record_image_copy(commands, NULL, NULL, images[0], images[1], origin, second_row, row, UNNAMED));
  OK(record_from_image(commands, NULL, NULL, images[1], buffer, origin, all, 0, UNNAMED));
  OK(finalize_commands(commands));
  run_on(queue, commands);
  for (size_t i = 0; i < 24; i += 8) EXPECT(word_at(buffer, i), i == 8 ? 0x04030201 : 0);
}

// The host's bytes are those of the time at which the buffer runs.
SCENARIO_IF(has_svm, a_command_buffer_uses_svm) {
  if (!remote) return;
  cl_kernel kernel = mixer();
  for (int is_fine = 0; is_fine < (has_fine_svm() ? 2 : 1); is_fine++) {
    cl_uint *svm = clSVMAlloc(context, is_fine ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0, BYTES, 0), in, out[2];
    Commands on_device = begin(0), with_host = begin(0);
    OK(clSetKernelArgSVMPointer(kernel, 0, svm));
    OK(record_svm_fill(on_device, NULL, NULL, svm, &(cl_uint){1}, 4, BYTES, UNNAMED));
    record_mix(on_device, kernel, 2);
    OK(record_svm_copy(with_host, NULL, NULL, svm, &in, sizeof in, UNNAMED));
    record_mix(with_host, kernel, 1);
    OK(record_svm_copy(with_host, NULL, NULL, out, svm, sizeof out, UNNAMED));
    OK(finalize_commands(on_device));
    OK(finalize_commands(with_host));
    for (in = 10; in < 12; in++) {
      run_on(queue, on_device);
      if (is_fine) EXPECT(svm[WORDS - 1], 5);
      run_on(queue, with_host);
      REQUIRE(out[0] == 3 * in + 1 && out[1] == 16);
    }
  }
}

// A copy within SVM runs on the device, except while the program has one of its sides mapped.
SCENARIO_IF(has_svm, a_command_buffer_copies_between_allocations) {
  if (!remote) return;
  cl_uint *from = allocate(COARSE, BYTES), *to = allocate(COARSE, BYTES), out;
  Commands commands = begin(0);
  OK(record_svm_copy(commands, NULL, NULL, to, from, BYTES, UNNAMED));
  OK(finalize_commands(commands));
  OK(fill(COARSE, queue, from, 1, BYTES));
  for (cl_uint wanted = 0x01010101; wanted; wanted = wanted == 7 ? 0 : 7) {
    run_on(queue, commands);
    OK(copy(COARSE, queue, CL_TRUE, &out, to, sizeof out));
    EXPECT(out, wanted);
    OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, from, BYTES, ALONE));
    *from = 7;
  }
}

// In each round a step of 30 launches runs at once, and another is held across the pause. The variable VARIANT may ask
// for a queue that is `out_of_order`, or for `fine` SVM that the step also copies.
PROGRAM(replay_in_rounds) {
  const char *variant = getenv("VARIANT") ?: "";
  if (!strcmp(variant, "out_of_order")) queue = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_uint wanted = 0, *fine = strcmp(variant, "fine") ? NULL : memset(allocate(FINE, 2 * BYTES), 0, 2 * BYTES);
  cl_mem buffer = zeroed(BYTES);
  cl_kernel kernel = mixer();
  Commands commands = begin(0);
  fine ? point(kernel, 0, FINE, fine) : SET(kernel, 0, buffer);
  for (cl_uint n = 0; n < 30; n++) record_mix(commands, kernel, n);
  if (fine) OK(record_svm_copy(commands, NULL, NULL, fine + WORDS, fine, BYTES, UNNAMED));
  OK(finalize_commands(commands));
  for (long round = 0; round < parameter; round++) {
    cl_event gate = MAKE(clCreateUserEvent, context);
    run_on(queue, commands);
    OK(enqueue_commands(0, NULL, commands, 1, &gate, NULL));
    OK(clFlush(queue));
    pause_at("round");
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    for (cl_uint n = 0; n < 60; n++) wanted = 3 * wanted + n % 30;
    OK(clFinish(queue));
    EXPECT(fine ? fine[WORDS] : first_word(buffer), wanted);
    if (fine) *fine = ++wanted;
  }
}

PROGRAM(record_too_much) {
  cl_mem buffer = zeroed(BYTES);
  cl_kernel kernel = adder();
  Commands commands = begin(0);
  for (int count = 0; count < 1 << 16; count++) {
    SET(kernel, 0, buffer);
    record_mix(commands, kernel, 1);
  }
  EXPECT(record_fill(commands, NULL, NULL, buffer, "", 1, 0, 4, UNNAMED), CL_OUT_OF_RESOURCES);
  OK(finalize_commands(commands));
  run_on(queue, commands);
  EXPECT(first_word(buffer), 1 << 16);
}

// The launch makes more calls than NVIDIA's driver keeps, with less output than its buffer is said to hold.
PROGRAM(replay_a_launch_that_prints_much) {
  cl_kernel kernel = kernel_of(
      "kernel void k(global uint *sum) {\n"
      "  atomic_add(sum, get_group_id(1) + get_num_groups(0) * get_global_id(2));\n"
      "  printf(\"%u\\n\", (uint)get_global_id(2));\n"
      "}", "");
  cl_mem sum = zeroed(4);
  Commands commands = begin(0);
  SET(kernel, 0, sum);
  OK(record_launch(commands, NULL, NULL, kernel, 3, (size_t[]){0, 0, 1}, (size_t[]){320, 70, 3}, (size_t[]){64, 1, 1},
                   UNNAMED));
  OK(finalize_commands(commands));
  run_on(queue, commands);
  EXPECT(first_word(sum), 320 * 70 * (3 * 69 / 2.0 + 5 * 6));
}
