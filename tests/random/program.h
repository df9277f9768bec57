// A random program is a list of steps. Each step is one operation with its arguments, made by one thread.
#ifndef PROGRAM_H
#define PROGRAM_H

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum { MAX_STEPS = 320, MAX_OBJECTS = 128, MAX_THREADS = 3, MAX_WAITS = 3, MAX_OPERATIONS = 128 };
enum { MAX_DEVICES = 8 };

// clang-format off
// The flags of a step. Those of a memory object come first, and have OpenCL's own values. IN_DESTRUCTOR,
// WAIT_LIST and WITHIN_ONE only serve to leave steps out.
#define FLAGS(X) \
  X(READ_WRITE) X(WRITE_ONLY) X(READ_ONLY) X(USE_HOST_PTR) X(ALLOC_HOST_PTR) X(COPY_HOST_PTR) X(RESERVED) \
  X(HOST_WRITE_ONLY) X(HOST_READ_ONLY) X(HOST_NO_ACCESS) X(SUB_BUFFER) \
  X(BLOCKING) X(THEN_FLUSH) X(OUT_OF_ORDER) X(PROFILING) X(IN_DESTRUCTOR) X(WAIT_LIST) X(WITHIN_ONE) \
  X(MAP_READ) X(MAP_WRITE) X(MAP_INVALIDATE) X(TO_HOST) X(CONTENT_UNDEFINED) \
  X(SVM_COARSE) X(SVM_FINE) X(USM_HOST) X(USM_SHARED) X(USM_DEVICE) \
  X(IMAGE_1D) X(IMAGE_1D_BUFFER) X(IMAGE_1D_ARRAY) X(IMAGE_2D) X(IMAGE_2D_ARRAY) X(IMAGE_3D) \
  X(SLOW) X(ACCUMULATE) X(NEW_KERNEL) X(LISTS_USM) X(INDIRECT_ACCESS) LIBERTIES(X)

// What a program may count on unless its driver cannot do it. docs/random-tester.md explains each.
#define LIBERTIES(X) \
  X(OVERTAKING) X(BLOCKING_OVERTAKES) X(MARKER_OVERTAKES) X(BLOCKING_COMPLETES) X(DISJOINT_RANGES) \
  X(CHAINED_TRANSFERS) X(RELEASE_WHILE_HELD) X(CALLS_IN_CALLBACKS)
// clang-format on

typedef uint64_t Flags;
#define FLAG_BIT(name) name##_BIT,
enum { FLAGS(FLAG_BIT) FLAG_COUNT };
#define FLAG_VALUE(name) name = (Flags)1 << name##_BIT,
enum { FLAGS(FLAG_VALUE) MEMORY_FLAGS = 2 * HOST_NO_ACCESS - 1 };

// Names an object of the program. Zero names none.
typedef uint8_t Id;

// Where a box of bytes lies in an object. The first coordinate is in bytes, even in an image. A pitch of
// zero leaves no gap between rows, or between slices.
typedef struct {
  Id id;
  size_t origin[3], pitch[2];
} Place;

typedef struct Operation Operation;

typedef struct {
  const Operation *operation;
  int thread;
  // The object that the step makes.
  Id made;
  // For a command: its queue, its wait list, and the event that it returns.
  Id queue, waits[MAX_WAITS], event;
  // The step runs in a callback of this event, or in the destructor callback of this memory object. `made`
  // then names the callback.
  Id trigger;
  // An operation on a single object has it in `to`, unless it only reads it.
  Place to, from;
  size_t size[3];
  Flags flags;
  // A number whose meaning is the operation's own, and the seed of the bytes that it writes.
  uint32_t value, key;
} Step;

typedef struct {
  int length;
  Step steps[MAX_STEPS];
} Program;

typedef enum {
  // It is enqueued, and so has a queue, a wait list and an event.
  COMMAND = 1,
  MAY_BLOCK = 2,
  BLOCKS = 4,
  // A callback may do it.
  IN_CALLBACK = 8,
  // Little can happen without it, so no program leaves it out.
  BASIC = 16,
} Traits;

struct Operation {
  const char *name;
  // How often it is tried, against the others.
  int weight;
  Traits traits;
  // Chooses the arguments that are the operation's own. See pick.h.
  void (*pick)(Step *step);
  // Refuses the step if it is invalid, and tells the model what it does. See model.h.
  void (*plan)(const Step *step);
  // Makes the calls. See run.h.
  void (*run)(const Step *step);
};

// All operations, in the order of their names.
extern const Operation *operations[MAX_OPERATIONS];
extern int operation_count;
void enrol(const Operation *operation);
// An operation's index, or -1.
int find_operation(const char *name);

// Declares an operation whose functions are pick_NAME, plan_NAME and run_NAME.
#define OPERATION(name, weight, traits)                                                      \
  const Operation op_##name = {#name, weight, traits, pick_##name, plan_##name, run_##name}; \
  __attribute__((constructor)) static void enrol_##name(void) { enrol(&op_##name); }

// A flag by its name, or zero.
Flags find_flag(const char *name);
// Prints a step of the program that the model holds, with no end of line.
void print_step(const Step *step);
// Reads a program as it was printed. Exits if it cannot.
void read_program(const char *path, Program *program);

// Ends the tester for a reason that is no program's fault.
__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);

#endif
