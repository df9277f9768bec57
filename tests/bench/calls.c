// calls [-w] [-r ROUNDS] [NAME...]
//
// Makes one kind of call many times, to show what it costs on `tests/drivers/empty.c`. For each workload it prints
// the name and then three medians over the rounds, in µs for each call: the time that passed, this process's CPU
// time, and the worker's.
//
// With -w it says `connected`, and reads the process id of its worker from stdin. Each side polls while it waits for
// the other, so both would seem to take as long as the slower. The CPU times are therefore from further rounds, in
// which the worker is stopped until all calls have been made. Without -w the worker's time is 0.
#include <signal.h>
#include <unistd.h>

#include "device.h"

static cl_command_queue queue;
static cl_kernel kernel;
static cl_mem buffers[2];
static pid_t worker;

static void set_argument(cl_uint number) { SET(kernel, 3, number); }

static void query(cl_uint number) {
  size_t size = number;
  OK(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof size, &size, NULL));
}

static void plain_launch(cl_uint number) { launch(queue, kernel, 256 + number % 2 * 256); }

// Most libraries set every argument before each launch, although few have changed.
static void launch_with_arguments(cl_uint number) {
  SET(kernel, 0, buffers[0]);
  SET(kernel, 1, buffers[1]);
  SET(kernel, 2, buffers[number % 2]);
  SET(kernel, 3, number);
  plain_launch(number);
}

static void launch_with_event(cl_uint number) {
  static cl_event last;
  cl_event next;
  const size_t items = 256 + number % 2 * 256;
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, last != NULL, last ? &last : NULL, &next));
  if (last) OK(clReleaseEvent(last));
  last = next;
}

static void small_write(cl_uint number) {
  static const cl_uint words[16] = {1};
  OK(clEnqueueWriteBuffer(queue, buffers[0], CL_FALSE, number % 64 * sizeof words, sizeof words, words, ALONE));
}

static void temporary_buffer(cl_uint number) { OK(clReleaseMemObject(new_buffer(0, KIB + number % 2, NULL))); }

static void launch_and_wait(cl_uint number) {
  plain_launch(number);
  OK(clFinish(queue));
}

static const struct workload {
  const char *name;
  void (*call)(cl_uint number);
  cl_uint calls;
  // A workload that waits for the worker cannot run while that is stopped.
  int waits;
} WORKLOADS[] = {
    {"set_argument", set_argument, 50000, 0},
    {"query", query, 50000, 0},
    {"launch", plain_launch, 5000, 0},
    {"launch_with_arguments", launch_with_arguments, 5000, 0},
    {"launch_with_event", launch_with_event, 5000, 0},
    {"small_write", small_write, 2000, 0},
    {"temporary_buffer", temporary_buffer, 2000, 0},
    {"launch_and_wait", launch_and_wait, 200, 1},
};

static double workers_seconds(void) {
  clockid_t clock;
  if (!worker) return 0;
  REQUIRE(clock_getcpuclockid(worker, &clock) == 0);
  return seconds_of(clock);
}

// A call that fails must not leave the worker stopped.
static void continue_worker(void) { kill(worker, SIGCONT); }

static void run_round(const struct workload *workload, int stops_worker) {
  if (stops_worker) REQUIRE(kill(worker, SIGSTOP) == 0);
  for (cl_uint number = 0; number < workload->calls; number++) workload->call(number);
  // Without a command in the queue, `clFinish` would not wait for the worker.
  OK(clEnqueueMarkerWithWaitList(queue, ALONE));
  OK(clFlush(queue));
  if (stops_worker) continue_worker();
  OK(clFinish(queue));
}

static void measure(const struct workload *workload, size_t rounds) {
  double *passed = allocate(3 * rounds * sizeof *passed), *own = passed + rounds, *workers = own + rounds;
  run_round(workload, 0);
  for (size_t round = 0; round < rounds; round++) {
    const double started = now();
    own[round] = -seconds_of(CLOCK_PROCESS_CPUTIME_ID);
    workers[round] = -workers_seconds();
    run_round(workload, 0);
    passed[round] = now() - started;
    if (worker && !workload->waits) {
      own[round] = -seconds_of(CLOCK_PROCESS_CPUTIME_ID);
      workers[round] = -workers_seconds();
      run_round(workload, 1);
    }
    own[round] += seconds_of(CLOCK_PROCESS_CPUTIME_ID);
    workers[round] += workers_seconds();
  }
  const double scale = 1e6 / workload->calls;
  printf("%s %.4f %.4f %.4f\n", workload->name, scale * percentile(passed, rounds, 50),
         scale * percentile(own, rounds, 50), scale * percentile(workers, rounds, 50));
  free(passed);
}

int main(int argc, char **argv) {
  int asks_for_worker = 0, rounds = 15;
  for (int option; (option = getopt(argc, argv, "wr:")) != -1;) {
    if (option == 'w') asks_for_worker = 1;
    else if (option != 'r' || (rounds = atoi(optarg)) < 1) return 2;
  }
  open_device();
  queue = new_queue();
  kernel = new_kernel("blend",
                      "kernel void blend(global uint *sum, global const uint *a, global const uint *b, uint weight) {\n"
                      "  sum[get_global_id(0)] = a[get_global_id(0)] + weight * b[get_global_id(0)];\n"
                      "}\n",
                      "");
  for (size_t index = 0; index < COUNT(buffers); index++) buffers[index] = new_buffer(0, 4 * KIB, NULL);
  launch_with_arguments(0);
  OK(clFinish(queue));
  if (asks_for_worker) {
    puts("connected");
    fflush(stdout);
    REQUIRE(scanf("%d", &worker) == 1 && worker > 1);
    atexit(continue_worker);
  }
  for (size_t index = 0; index < COUNT(WORKLOADS); index++) {
    int is_wanted = optind == argc;
    for (int word = optind; word < argc; word++) is_wanted |= !strcmp(argv[word], WORKLOADS[index].name);
    if (is_wanted) measure(&WORKLOADS[index], (size_t)rounds);
  }
  return 0;
}
