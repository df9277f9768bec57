// Running a program on the driver, for the `run` of an operation.
#ifndef RUN_H
#define RUN_H

#include <stdatomic.h>
#include <unistd.h>

#include "model.h"

// What the process that runs programs tells the one that watches it.
typedef struct {
  atomic_uint steps_done;
  // The step that each thread is in, counted from 1. The last entry is for callbacks.
  atomic_int current[MAX_THREADS + 1];
  atomic_int failed_step;
  char message[512];
} Progress;

// What an object of the program is while it runs.
typedef struct {
  union {
    cl_command_queue queue;
    cl_event event;
    cl_mem mem;
    uint8_t *bytes;
  };
  // For the map of an image.
  size_t pitch[2];
} Handle;

extern Progress *progress;
extern Handle handles[MAX_OBJECTS];
extern cl_platform_id platform;
extern cl_device_id device_ids[MAX_DEVICES];
extern cl_context context;

// Runs the program that the model holds.
void run_program(void);
// op_kernel.c
void build_kernels(void);

// Reports a program's first failure, and lets it go on. That spares the shrinker a new process for each.
void note_failure(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Reports one after which the program cannot go on.
#define fail(...) (note_failure(__VA_ARGS__), _exit(1))
void check_code(cl_int code, const char *call);
#define CL(call, ...) check_code(call(__VA_ARGS__), #call)
// For calls that take a place for their error code last.
#define MAKE(call, ...)                            \
  ({                                               \
    cl_int code_ = 1;                              \
    __auto_type made_ = call(__VA_ARGS__, &code_); \
    check_code(code_, #call);                      \
    made_;                                         \
  })
// A function of cl_intel_unified_shared_memory.
#define INTEL(name) \
  ((cl##name##INTEL_fn)clGetExtensionFunctionAddressForPlatform(platform, "cl" #name "INTEL"))

cl_uint count_waits(const Step *step);
// Fills `list` and returns it, or returns NULL if the step waits for nothing.
const cl_event *list_waits(const Step *step, cl_event list[MAX_WAITS]);
cl_event *event_of(const Step *step);
// The last three arguments of a command.
#define EVENTS_OF(step) count_waits(step), list_waits(step, (cl_event[MAX_WAITS]){0}), event_of(step)

static inline cl_command_queue queue_of(const Step *step) { return handles[step->queue].queue; }
static inline cl_bool blocks(const Step *step) { return step->flags & BLOCKING ? CL_TRUE : CL_FALSE; }
static inline cl_mem mem_at(const Place *place) { return handles[place->id].mem; }
static inline size_t volume(const size_t size[3]) { return size[0] * size[1] * size[2]; }

// The address of a row of the step's box, counted through all slices, and of its first byte.
uint8_t *row_at(const Step *step, const Place *place, size_t row);
static inline uint8_t *address(const Step *step, const Place *place) { return row_at(step, place, 0); }
// An origin or a size in an image, with its first coordinate in pixels.
#define PIXELS(image, box) ((const size_t[]){(box)[0] / object(image)->element, (box)[1], (box)[2]})

// Writes the step's noise, from its byte `first` on.
void write_noise(const Step *step, uint8_t *bytes, size_t count, size_t first);
// Fails unless these are the bytes that the model expects, from its byte `first` on.
void compare(const Step *step, const uint8_t *bytes, size_t count, size_t first);
// Host memory in pages of its own, so that any use of it after `free_pages` is a fault.
uint8_t *new_pages(size_t size);
void free_pages(uint8_t *bytes, size_t size);

#endif
