// Runs the scenario that is named on the command line, on the first device of the first platform.
#include "scenario.h"

cl_platform_id platform;
cl_device_id device;
cl_context context;
cl_command_queue queue;
bool remote;
long parameter;

static struct entry {
  const char *name;
  void (*run)(void);
  bool (*possible)(void);
  bool compared;
} entries[1024];
static size_t enrolled;

void enrol(const char *name, void (*run)(void), bool (*possible)(void), bool compared) {
  REQUIRE(enrolled < COUNT(entries));
  entries[enrolled++] = (struct entry){name, run, possible, compared};
}

// Gives the scenario a context of all the platform's devices, and the last of them to work on.
static void hold_every_device(void) {
  cl_device_id all[16];
  cl_uint count;
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, COUNT(all), all, &count));
  OK(clReleaseContext(context));
  context = MAKE(clCreateContext, NULL, count, all, NULL, NULL);
  device = all[count - 1];
}

int main(int argc, char **argv) {
  char name[256];
  REQUIRE(argc > 1);
  setlinebuf(stdout);
  cl_uint platforms;
  if (clGetPlatformIDs(1, &platform, &platforms) != CL_SUCCESS) {
    puts("no platform");
    return 2;
  }
  // A program that has listed the devices, and is slow to use them.
  if (!strcmp(argv[1], "--hold")) {
    printf("%u platforms\n", platforms);
    return getchar() == EOF;
  }
#ifdef __linux__
  // One that forks once it has listed them. Both processes then run the scenario.
  if (getenv("FORK_FIRST")) REQUIRE(fork() >= 0);
#endif
  OK(clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL));
  remote = strstr(name, "TeleCL") != NULL;
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  parameter = argc > 2 ? atol(argv[2]) : 0;
  bool lists = !strcmp(argv[1], "--list");
  for (const struct entry *entry = entries; entry < entries + enrolled; entry++) {
    if (lists && entry->compared)
      printf("%s %d\n", entry->name,
             !reason_to_leave_out(entry->name) && (!entry->possible || entry->possible()));
    if (strcmp(argv[1], entry->name)) continue;
    context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
    if (getenv("EVERY_DEVICE")) hold_every_device();
    queue = queue_with(0);
    entry->run();
    return 0;
  }
  return !lists;
}
