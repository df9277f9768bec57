// Finding what has changed in SVM and USM, on the host and on the device.
#include "usm.h"

// After the header that asks for GNU's functions.
#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

// Adds `n` to every `step`th byte.
static cl_kernel stepper(void) {
  return kernel_of("kernel void k(global uchar *v, uint step, uint n) { v[get_global_id(0) * step] += n; }",
                   "");
}

static void step(cl_command_queue on, cl_kernel kernel, enum kind kind, void *at, size_t size, cl_uint by,
                 cl_uint n) {
  point(kernel, 0, kind, at);
  SET(kernel, 1, by);
  SET(kernel, 2, n);
  OK(launch(on, kernel, (size + by - 1) / by, ALONE));
}

static void map(void *at, size_t size, cl_map_flags flags) {
  OK(clEnqueueSVMMap(queue, CL_TRUE, flags, at, size, ALONE));
}

static void unmap(void *at) { OK(clEnqueueSVMUnmap(queue, at, ALONE)); }

// Random host writes, kernels, copies, fills and synchronisations on parts of a few allocations. What
// the host sees is printed, and so compared with the driver.
static void act_at_random(enum kind kind) {
  const size_t sizes[] = {100, 200, 9000, 70 * KIB, 700 * KIB + 13};
  unsigned char *all[COUNT(sizes)] = {0}, *host = random_bytes(MIB);
  cl_kernel kernel = stepper();
  cl_command_queue usual = queue,
                   other = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE);
  for (size_t i = 0; i < COUNT(all); i++)
    OK(fill(kind, queue, all[i] = allocate(kind, sizes[i]), 0, sizes[i]));
  for (int round = 0; round < 1500; round++) {
    const size_t which = random_below(COUNT(all)), start = random_below(3) ? random_below(sizes[which]) : 0;
    const size_t size = random_below(3) ? 1 + random_below(sizes[which] - start) : sizes[which] - start;
    const cl_uint by = 1 + random_below(2 << random_below(17)), action = random_below(10);
    // Few values, so that bytes often return to what they once were.
    const unsigned char value = (unsigned char)random_below(3);
    unsigned char *at = all[which] + start;
    const cl_map_flags flags[] = {CL_MAP_READ, CL_MAP_WRITE, CL_MAP_READ | CL_MAP_WRITE,
                                  CL_MAP_WRITE_INVALIDATE_REGION};
    if (action < COUNT(flags)) {
      kind == COARSE ? map(at, size, flags[action]) : OK(clFinish(queue));
      if (action < 3) SAME(digest(at, size));
      for (size_t i = 0; action && i < size; i += action == 3 ? 1 : by) at[i] = value;
      if (kind == COARSE) unmap(at);
    } else if (action < 6) {
      step(queue, kernel, kind, at, size, by, value - 1u);
    } else if (action == 6) {
      OK(fill(kind, queue, at, value, size));
    } else if (action == 7) {
      OK(value ? copy(kind, queue, value - 1, at, host + start, size)
               : copy(kind, queue, CL_TRUE, host, at, size));
    } else if (action == 8 && which < COUNT(all) - 1) {
      OK(copy(kind, queue, CL_FALSE, at, all[COUNT(all) - 1] + by % 1000, size));
    } else if (value == 0) {
      OK(clFinish(queue));
      release(kind, all[which]);
      OK(fill(kind, queue, all[which] = allocate(kind, sizes[which]), 0, sizes[which]));
    } else {
      OK(clFinish(queue));
      queue = queue == usual ? other : usual;
    }
    if (queue == other) OK(clEnqueueBarrierWithWaitList(queue, ALONE));
  }
  OK(clFinish(queue));
  queue = usual;
  SAME(digest(host, MIB));
  free(host);
}

SCENARIO_IF(has_svm, random_use_of_coarse_memory_agrees_with_the_driver) { act_at_random(COARSE); }
SCENARIO_IF(has_fine_svm, random_use_of_fine_memory_agrees_with_the_driver) { act_at_random(FINE); }
SCENARIO_IF(has_usm, random_use_of_host_memory_agrees_with_the_driver) { act_at_random(HOST); }
SCENARIO_IF(has_usm, random_use_of_unified_shared_memory_agrees_with_the_driver) { act_at_random(SHARED); }

#ifdef __linux__
// As a container's default filter does.
SCENARIO_IF(has_svm, changes_are_found_where_userfaultfd_is_forbidden) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}));
  act_at_random(COARSE);
  if (has_fine_svm()) act_at_random(FINE);
  // The filter binds only this thread, so the library might have had the kernel's help on another.
  for (int descriptor = 0; descriptor < 1024; descriptor++) {
    char path[32], target[64] = {0};
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    REQUIRE(readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "[userfaultfd]"));
  }
}
#endif

SCENARIO_IF(has_fine_svm, host_and_kernel_write_neighbouring_bytes_at_once) {
  const size_t size = 2 * MIB;
  volatile unsigned char *bytes = memset(allocate(FINE, size), 0, size);
  cl_kernel kernel = stepper();
  for (int round = 0; round < 20; round++) {
    step(queue, kernel, FINE, (void *)bytes, size, 2, 1);
    // So that the kernel's bytes come back while the host is writing its own.
    OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &(cl_event){0}));
    OK(clFlush(queue));
    for (size_t i = 1; i < size; i += 2) bytes[i] += 3;
  }
  OK(clFinish(queue));
  for (size_t i = 0; i < size; i++) EXPECT(bytes[i], i % 2 ? 60 : 20);
  SPECIFIED(INFO(clGetDeviceInfo, device, CL_DEVICE_SVM_CAPABILITIES), 3);
  SPECIFIED(clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER | CL_MEM_SVM_ATOMICS, 64, 0), NULL);
}

static atomic_int seen;
static void look(cl_event event, cl_int status, void *byte) {
  seen = event && !status ? *(unsigned char *)byte : -1;
}

SCENARIO_IF(has_fine_svm, fine_memory_is_current_at_every_kind_of_synchronisation) {
  unsigned char *byte = memset(allocate(FINE, MIB), 0, MIB);
  cl_kernel kernel = stepper();
  cl_event gate = MAKE(clCreateUserEvent, context), event;
  OK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
  step(queue, kernel, FINE, byte, 1, 1, 1);
  OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &event));
  OK(clSetEventCallback(event, CL_COMPLETE, look, byte));
  *byte = 10;
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFlush(queue));
  await_count(&seen, 11);
  // Through an event, on another queue.
  step(queue, kernel, FINE, byte, 1, 1, 1);
  OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &event));
  OK(clFlush(queue));
  OK(clEnqueueReadBuffer(queue_with(0), zeroed(4), CL_TRUE, 0, 4, &(cl_uint){0}, 1, &event, NULL));
  EXPECT(*byte, 12);
  // Through a buffer that lies over it.
  cl_mem over = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4096, byte);
  byte[1] = 1;
  EXPECT(first_word(over), 256 + 12);
  OK(clEnqueueWriteBuffer(queue, over, CL_TRUE, 0, 1, "A", ALONE));
  SPECIFIED(*byte, 'A');
  OK(clEnqueueReadBuffer(queue, zeroed(4), CL_TRUE, 0, 1, byte, ALONE));
  EXPECT(*byte, 0);
}

#ifdef __linux__
static char *volatile guarded;
static void unguard(int number) { seen = mprotect(guarded, 4096, PROT_READ | PROT_WRITE) ? -1 : number; }

SCENARIO_IF(has_svm, system_calls_and_signal_handlers_work_beside_tracking) {
  const enum kind kind = has_fine_svm() ? FINE : COARSE;
  unsigned char *memory = allocate(kind, MIB);
  cl_kernel kernel = stepper();
  int ends[2];
  OK(pipe(ends));
  signal(SIGSEGV, unguard);
  for (unsigned char round = 0; round < 4; round++) {
    map(memory, MIB, CL_MAP_WRITE);
    EXPECT(write(ends[1], &round, 1), 1);
    EXPECT(read(ends[0], memory + MIB / 2, 1), 1);
    unmap(memory);
    step(queue, kernel, kind, memory + MIB / 2, 1, 1, 50);
    map(memory, MIB, CL_MAP_READ);
    EXPECT(memory[MIB / 2], 50 + round);
    unmap(memory);
  }
  guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *(volatile char *)guarded = 1;
  EXPECT(seen, SIGSEGV);
  OK(clFinish(queue));
}
#endif

SCENARIO_IF(has_svm, an_unmap_writes_no_byte_outside_its_range) {
  unsigned char *memory = allocate(COARSE, MIB);
  cl_kernel kernel = stepper();
  OK(fill(COARSE, queue, memory, 1, MIB));
  for (size_t size = 100; size < MIB / 2; size *= 50) {
    map(memory + 10, size, CL_MAP_WRITE);
    memset(memory + 10, 7, size);
    step(queue, kernel, COARSE, memory + 9, size + 2, size + 1, 1);
    unmap(memory + 10);
    map(memory, MIB, CL_MAP_READ);
    SAME(digest(memory, MIB));
    unmap(memory);
  }
  OK(clFinish(queue));
}

SCENARIO_IF(has_svm, a_held_unmap_sends_what_was_written_until_it_ran) {
  unsigned char *memory = allocate(COARSE, MIB), byte = 0;
  cl_event gate = MAKE(clCreateUserEvent, context);
  OK(fill(COARSE, queue, memory, 1, MIB));
  map(memory, MIB, CL_MAP_WRITE);
  OK(clEnqueueSVMUnmap(queue, memory, 1, &gate, NULL));
  memory[9000] = 5;
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(copy(COARSE, queue, CL_TRUE, &byte, memory + 9000, 1));
  EXPECT(byte, 5);
  // What is written and then freed without an unmap does not show in the next allocation.
  map(memory, MIB, CL_MAP_WRITE);
  memset(memory, 9, MIB);
  clSVMFree(context, memory);
  OK(fill(COARSE, queue, memory = allocate(COARSE, MIB), 1, MIB));
  map(memory, MIB, CL_MAP_READ);
  SAME(digest(memory, MIB));
}

static unsigned char last_byte(cl_command_queue on, const unsigned char *memory, size_t size) {
  static unsigned char host[MIB];
  OK(copy(COARSE, on, CL_TRUE, host, memory, size));
  return host[size - 1];
}

SCENARIO_IF(has_svm, a_copy_uses_the_hosts_bytes_only_where_they_are_the_true_ones) {
  unsigned char *memory = allocate(COARSE, MIB);
  cl_command_queue other = queue_with(0);
  OK(fill(COARSE, queue, memory, 7, MIB));
  map(memory, 64, CL_MAP_READ);
  EXPECT(last_byte(queue, memory, MIB), 7);
  unmap(memory);
  OK(clFinish(queue));
  // A map that is still held, and then fails.
  cl_event gate = MAKE(clCreateUserEvent, context);
  OK(clEnqueueSVMMap(other, CL_FALSE, CL_MAP_WRITE, memory, MIB, 1, &gate, NULL));
  SPECIFIED(last_byte(queue, memory, MIB), 7);
  OK(clSetUserEventStatus(gate, remote ? -1 : CL_COMPLETE));
  clFinish(other);
  EXPECT(last_byte(queue, memory, MIB), 7);
}

SCENARIO_IF(has_svm, maps_and_unmaps_need_no_wait_between_them) {
  unsigned char *memory = allocate(COARSE, MIB);
  cl_mem sevens = zeroed(MIB);
  OK(clEnqueueFillBuffer(queue, sevens, "\7", 1, 0, MIB, ALONE));
  OK(fill(COARSE, queue, memory, 7, MIB));
  OK(clEnqueueSVMMap(queue, CL_FALSE, CL_MAP_READ, memory, MIB, ALONE));
  unmap(memory);
  OK(fill(COARSE, queue, memory, 1, MIB));
  OK(clEnqueueSVMMap(queue, CL_FALSE, CL_MAP_WRITE_INVALIDATE_REGION, memory, MIB, ALONE));
  OK(clEnqueueReadBuffer(queue, sevens, CL_FALSE, 0, MIB, memory, ALONE));
  unmap(memory);
  SPECIFIED(last_byte(queue, memory, MIB), 7);
  OK(clFinish(queue));
}

SCENARIO_IF(has_fine_svm, only_the_latest_list_and_the_arguments_are_current_for_a_kernel) {
  cl_kernel kernel = kernel_of("kernel void k(global ulong *end) { end[-1] = *(global uint *)end[-2]; }", "");
  cl_ulong *table = allocate(FINE, 128);
  // The end of the table is the start of another allocation.
  allocate(FINE, 100);
  cl_uint *words[] = {allocate(FINE, 100), allocate(FINE, 100)};
  point(kernel, 0, FINE, table + 16);
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof *words, &words[0]));
  cl_kernel clone = remote ? MAKE(clCloneKernel, kernel) : kernel;
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof *words, &words[1]));
  for (cl_uint turn = 0; turn < 3; turn++) {
    table[14] = (uintptr_t)words[turn == 1];
    *words[0] = *words[1] = 10 + turn;
    OK(launch(queue, turn == 0 ? clone : kernel, 1, ALONE));
    OK(clFinish(queue));
    // In the last turn, the kernel reads what it has not declared.
    SPECIFIED(table[15], turn == 2 ? 10 : 10 + turn);
  }
  if (!remote) return;
  clSVMFree(context, words[0]);
  clSVMFree(context, words[0]);
  clSVMFree(context, words[1] + 1);
  clSVMFree(context, &kernel);
  map(words[1], 100, CL_MAP_READ);
}

// A GPU's driver takes minutes over it.
static bool has_svm_on_a_cpu(void) {
  return has_svm() && (INFO(clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU);
}

SCENARIO_IF(has_svm_on_a_cpu, the_largest_allocation_that_the_device_reports_can_be_made) {
  const size_t most = INFO(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  unsigned char *memory = clSVMAlloc(context, CL_MEM_READ_WRITE, most, 0);
  SAME(memory != NULL);
  if (!memory) return;
  OK(fill(COARSE, queue, memory + most - 8, 3, 8));
  map(memory + most - 8, 8, CL_MAP_READ);
  EXPECT(memory[most - 1], 3);
}

// One byte changes on each side of 64 MiB, `parameter` times, beside 1 MiB that no launch can reach.
static void change_a_byte(enum kind kind) {
  const size_t size = 64 * MIB;
  unsigned char *memory = allocate(kind, size), *unreached = allocate(kind, MIB);
  cl_kernel kernel = stepper();
  map(memory, size, CL_MAP_WRITE);
  map(unreached, MIB, CL_MAP_WRITE);
  for (size_t i = 0; i < size; i += 64) memory[i] = (unsigned char)random_below(256);
  for (long pass = -1; pass < parameter; pass++) {
    const unsigned char before = memory[0]++;
    memset(unreached, before, MIB);
    unmap(memory);
    step(queue, kernel, kind, memory, 1, 1, 1);
    map(memory, size, CL_MAP_READ | CL_MAP_WRITE);
    EXPECT(memory[0], (unsigned char)(before + 2));
  }
}

PROGRAM(sparse_coarse_changes) { change_a_byte(COARSE); }
PROGRAM(sparse_fine_changes) { change_a_byte(has_fine_svm() ? FINE : COARSE); }

// One page of a mapped buffer changes, `parameter` times.
PROGRAM(sparse_buffer_changes) {
  cl_mem buffer = zeroed(8 * MIB);
  for (long pass = 0; pass <= parameter; pass++) {
    cl_uint *words = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, 8 * MIB, ALONE);
    EXPECT(words[MIB]++, pass);
    OK(clEnqueueUnmapMemObject(queue, buffer, words, ALONE));
  }
  OK(clFinish(queue));
}

static void use_once(unsigned char *memory, size_t size, cl_kernel kernel) {
  map(memory, size, CL_MAP_WRITE);
  memset(memory, 1, size);
  unmap(memory);
  step(queue, kernel, COARSE, memory, 1, 1, 1);
  map(memory, size, CL_MAP_READ);
  EXPECT(memory[0], 2);
  unmap(memory);
}

// For the benchmark: `parameter` MiB, in allocations of 256 MiB, each filled, used and read back.
PROGRAM(use_much_coarse_memory) {
  cl_kernel kernel = stepper();
  // Only address space is left of this one.
  unsigned char *first = allocate(COARSE, 257 * MIB);
  use_once(first, 257 * MIB, kernel);
  OK(clFinish(queue));
  clSVMFree(context, first);
  first_word(zeroed(4));
  pause_at("before");
  for (long left = parameter; left > 0; left -= 256) use_once(allocate(COARSE, 256 * MIB), 256 * MIB, kernel);
  OK(clFinish(queue));
  pause_at("after");
}

// Likewise, `parameter` allocations of 128 bytes, each filled and all listed for one launch.
PROGRAM(use_many_coarse_allocations) {
  cl_kernel kernel = stepper();
  unsigned char **all = malloc(parameter * sizeof *all);
  REQUIRE(all);
  explicit_bzero(all, parameter * sizeof *all);
  use_once(allocate(COARSE, 128), 128, kernel);
  pause_at("before");
  for (long i = 0; i < parameter; i++) {
    OK(clEnqueueSVMMap(queue, CL_FALSE, CL_MAP_WRITE, all[i] = allocate(COARSE, 128), 128, ALONE));
    if (i % 1000 < 999) continue;
    OK(clFinish(queue));
    for (long j = i - 999; j <= i; j++) unmap(memset(all[j], 1, 128));
  }
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, parameter * sizeof *all, all));
  use_once(all[0], 128, kernel);
  OK(clFinish(queue));
  pause_at("after");
  for (long i = 0; i < parameter; i++) clSVMFree(context, all[i]);
  free(all);
}
