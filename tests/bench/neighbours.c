// neighbours heavy SECONDS [STEPS]    keeps the device busy, and prints `heavy` and its millions of steps a second
// neighbours light SECONDS            launches and waits after each rest of 5 ms, and prints `light` with the
//                                     median and the 99th percentile of that time, in µs
// neighbours beside SECONDS [STEPS]   does both on two threads, and the heavy one also makes and releases buffers
//
// The heavy user waits after every eight launches. Each work-item of a launch takes STEPS steps, by default a million.
#include <pthread.h>
#include <unistd.h>

#include "device.h"

enum { GROUP = 32, LAUNCHES_IN_A_WAIT = 8, REST_MICROSECONDS = 5000 };

static const char *SOURCE =
    "kernel void stir(global uint *sums, uint steps) {\n"
    "  uint state = get_global_id(0);\n"
    "  for (uint step = 0; step < steps; step++) state = (state ^ state >> 11) * 2246822519u + 7;\n"
    "  sums[get_global_id(0)] += state;\n"
    "}\n";

// One user of the device, with objects of its own.
struct user {
  cl_command_queue queue;
  cl_kernel kernel;
  cl_mem sums;
  size_t items, group;
  cl_uint steps, launches;
};

static double seconds;
static int makes_buffers;

static void stir(struct user *user) {
  OK(clEnqueueNDRangeKernel(user->queue, user->kernel, 1, NULL, &user->items, &user->group, ALONE));
  user->launches++;
}

// The first launch is made here, since a driver may compile for it.
static struct user new_user(size_t groups, size_t group, cl_uint steps) {
  struct user user = {new_queue(), new_kernel("stir", SOURCE, ""), NULL, groups * group, group, steps, 0};
  const size_t size = user.items * sizeof(cl_uint);
  user.sums = new_buffer(0, size, NULL);
  OK(clEnqueueFillBuffer(user.queue, user.sums, &(cl_uint){0}, sizeof(cl_uint), 0, size, ALONE));
  SET(user.kernel, 0, user.sums);
  SET(user.kernel, 1, user.steps);
  stir(&user);
  OK(clFinish(user.queue));
  return user;
}

static void expect_every_launch_ran(const struct user *user) {
  cl_uint state = 0;
  for (cl_uint step = 0; step < user->steps; step++) state = (state ^ state >> 11) * 2246822519u + 7;
  REQUIRE(first_word(user->queue, user->sums) == state * user->launches);
}

static void *work_heavily(void *argument) {
  struct user *user = argument;
  const double started = now();
  double steps = 0;
  do {
    for (int launch = 0; launch < LAUNCHES_IN_A_WAIT; launch++, steps += user->steps) stir(user);
    if (makes_buffers) {
      // Some drivers make both of these calls wait for the kernels that are running.
      char contents[4 * KIB] = {1};
      OK(clFlush(user->queue));
      OK(clReleaseMemObject(new_buffer(CL_MEM_COPY_HOST_PTR, sizeof contents, contents)));
    }
    OK(clFinish(user->queue));
  } while (now() - started < seconds);
  printf("heavy %.3f\n", steps / 1e6 / (now() - started));
  expect_every_launch_ran(user);
  return NULL;
}

static void work_lightly(struct user *user) {
  const size_t most = (size_t)(seconds * 1e6 / REST_MICROSECONDS) + 1;
  double *times = allocate(most * sizeof *times);
  const double started = now();
  size_t count = 0;
  do {
    usleep(REST_MICROSECONDS);
    const double launched = now();
    stir(user);
    OK(clFinish(user->queue));
    times[count++] = 1e6 * (now() - launched);
  } while (count < most && now() - started < seconds);
  printf("light %.0f %.0f\n", percentile(times, count, 50), percentile(times, count, 99));
  expect_every_launch_ran(user);
  free(times);
}

int main(int argc, char **argv) {
  const char *mode = argc > 2 ? argv[1] : "";
  makes_buffers = !strcmp(mode, "beside");
  const int is_heavy = makes_buffers || !strcmp(mode, "heavy"), is_light = makes_buffers || !strcmp(mode, "light");
  if (!(is_heavy || is_light) || !((seconds = atof(argv[2])) > 0)) {
    fputs("usage: neighbours heavy|light|beside SECONDS [STEPS]\n", stderr);
    return 2;
  }
  open_device();
  cl_uint units;
  OK(clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL));
  struct user heavy, light;
  pthread_t thread;
  if (is_light) light = new_user(1, 1, 1);
  if (is_heavy) {
    heavy = new_user(units, GROUP, argc > 3 ? (cl_uint)atol(argv[3]) : 1000000);
    REQUIRE(pthread_create(&thread, NULL, work_heavily, &heavy) == 0);
  }
  if (is_light) work_lightly(&light);
  if (is_heavy) REQUIRE(pthread_join(thread, NULL) == 0);
  return 0;
}
