// Windows cannot fork, so there the random tester runs its programs itself. A crash or a hang is not shrunk.
#include "../../random/run.h"
#include "../../random/session.h"

void open_device(bool ignores_table) {
  static Progress own;
  progress = &own;
  open_session(ignores_table);
}

Outcome run_in_child(const Program *program, double patience) {
  (void)patience;
  run_and_check(program);
  return progress->message[0] ? take_failure() : (Outcome){.verdict = PASSED};
}

Outcome stop_child(double patience) {
  (void)patience;
  return (Outcome){.verdict = PASSED};
}

void take_naps(double millis) { give_up("Windows cannot stop a process for %g ms", millis); }

_Noreturn void __real__exit(int status);

// The linker puts this in place of `_exit`, with which a program ends that cannot go on.
_Noreturn void __wrap__exit(int status) {
  fprintf(stderr, "step %d: %s\n", progress->failed_step, progress->message);
  __real__exit(status);
}
