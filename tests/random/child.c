#include "child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"
#include "run.h"
#include "session.h"

// Connecting and building the kernels may take this many seconds.
static const double START_PATIENCE = 180;

static struct {
  Device device;
  Program program;
  Progress progress;
} * shared;

static pid_t child;
// A byte to the child starts a program, and a byte from it says that it is ready for the next.
static int channel;
static bool ignores_table;
static double nap_millis;

static _Noreturn void serve(int parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  open_session(ignores_table);
  shared->device = device;
  for (char byte = 0; write(parent, &byte, 1) == 1 && read(parent, &byte, 1) == 1;) run_and_check(&shared->program);
  exit(0);
}

static Outcome collect(bool has_hung) {
  Outcome outcome = {.verdict = has_hung ? HUNG : CRASHED};
  int status;
  if (has_hung) kill(child, SIGKILL);
  waitpid(child, &status, 0);
  close(channel);
  child = 0;
  for (int i = 0; i <= MAX_THREADS; i++) outcome.steps[i] = progress->current[i];
  if (progress->message[0]) {
    outcome = take_failure();
  } else if (has_hung) {
    strcpy(outcome.message, "it hangs");
  } else if (WIFSIGNALED(status)) {
    snprintf(outcome.message, sizeof outcome.message, "it crashes: %s", strsignal(WTERMSIG(status)));
  } else {
    snprintf(outcome.message, sizeof outcome.message, "it exits with %d", WEXITSTATUS(status));
    if (!WEXITSTATUS(status) && !shared->program.length) outcome.verdict = PASSED;
  }
  return outcome;
}

static Outcome await_child(double patience) {
  struct pollfd ready = {channel, POLLIN, 0};
  unsigned seen = progress->steps_done;
  for (double since = seconds_now(); poll(&ready, 1, 100) <= 0;) {
    if (seen != progress->steps_done) seen = progress->steps_done, since = seconds_now();
    if (seconds_now() - since > patience) return collect(true);
  }
  char byte;
  if (read(channel, &byte, 1) != 1) return collect(false);
  return progress->message[0] ? take_failure() : (Outcome){.verdict = PASSED};
}

// A link that drops connections can keep a session from starting, so there may be several tries.
static void start_child(int tries) {
  int ends[2];
  memset(progress, 0, sizeof *progress);
  fflush(NULL);
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (child = fork()) < 0)
    give_up("cannot start a process: %m");
  close(ends[child ? 1 : 0]);
  // QEMU would take a low number for the eventfd that has it in one of the library's own tables of descriptors.
  if (!child) serve(fcntl(ends[1], F_DUPFD_CLOEXEC, 200));
  channel = ends[0];
  Outcome outcome = await_child(START_PATIENCE);
  if (!child && tries > 1) start_child(tries - 1);
  if (!child) give_up("cannot use the first platform: %s", outcome.message);
}

void open_device(bool ignores) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) give_up("mmap failed: %m");
  progress = &shared->progress;
  ignores_table = ignores;
  start_child(1);
  device = shared->device;
}

void take_naps(double millis) { nap_millis = millis; }

// Stops about one program in twenty, up to two milliseconds after its start.
static void maybe_nap(void) {
  static unsigned seed = 1;
  if (!nap_millis || rand_r(&seed) % 20) return;
  usleep(rand_r(&seed) % 2000);
  kill(child, SIGSTOP);
  usleep(nap_millis * 1000);
  kill(child, SIGCONT);
}

Outcome run_in_child(const Program *program, double patience) {
  if (!child) start_child(20);
  shared->program = *program;
  if (send(channel, "", 1, MSG_NOSIGNAL) != 1) return collect(false);
  maybe_nap();
  return await_child(patience);
}

Outcome stop_child(double patience) {
  if (!child) return (Outcome){.verdict = PASSED};
  shared->program.length = 0;
  shutdown(channel, SHUT_WR);
  return await_child(patience);
}
