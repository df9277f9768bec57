// Programs run in a child process, so that the tester outlives a crash or a hang and can shrink it.
#ifndef CHILD_H
#define CHILD_H

#include "program.h"

typedef enum { PASSED, FAILED, CRASHED, HUNG } Verdict;

typedef struct {
  Verdict verdict;
  char message[512];
  // The steps that failed or had not returned, counted from 1.
  int steps[MAX_THREADS + 1];
} Outcome;

double seconds_now(void);
// Starts the first child, and learns about the device from it.
void open_device(bool ignores_table);
// Runs a valid program. It has hung if no step ends for `patience` seconds. If a failure ends the child, the
// next run starts another.
Outcome run_in_child(const Program *program, double patience);
// Lets the child exit as a program does.
Outcome stop_child(double patience);

// shrink.c: replaces a program and its outcome with the shortest that fails in the same way within the time.
// Returns false if the program never failed again.
bool shrink(Program *program, Outcome *outcome, double seconds);
// Has later programs stopped now and then for this long, as a laptop is when it sleeps.
void take_naps(double millis);

#endif
