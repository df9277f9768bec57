// Runs seeded random programs on the first platform, and checks them against a model.
#include <getopt.h>
#include <inttypes.h>

#include "child.h"
#include "device.h"
#include "pick.h"

static const char USAGE[] =
    "Usage: random [OPTION]...\n"
    "  --seeds FIRST[-[LAST]]  The programs to run. By default, from 1 on\n"
    "  --seconds N             Starts no program after this time. By default 60, if the seeds have no end\n"
    "  --devices N             Puts the first N devices in the context, and spreads the queues over them\n"
    "  --replay FILE           Runs a program as it was printed, in place of seeds\n"
    "  --repeat N              Runs each program this often\n"
    "  --without NAME,...      Leaves out operations, flags or liberties\n"
    "  --ignore-table          Does not leave out what this driver is known to fail\n"
    "  --shrink N              The seconds to spend on shrinking a failure. By default 60\n"
    "  --patience N            The seconds without progress that count as a hang. By default 60\n"
    "  --naps N                Stops the programs at random points, for N milliseconds each time\n"
    "  --print                 Prints each program before it runs";

static struct {
  uint64_t first, last;
  double seconds, shrink, patience;
  long repeat;
  const char *replay, *without;
  bool ignores_table, prints;
} options = {.first = 1, .last = UINT64_MAX, .shrink = 60, .patience = 60, .repeat = 1};

static double parse_number(const char *text) {
  char *end;
  double number = strtod(text, &end);
  if (end == text || *end || !(number >= 0 && number < 1e9)) give_up("`%s` is not a number from 0 up", text);
  return number;
}

static void parse_seeds(const char *text) {
  char *end;
  options.first = options.last = strtoull(text, &end, 10);
  bool has_first = end != text && *text != '-';
  if (*end == '-') options.last = *++end ? strtoull(end, &end, 10) : UINT64_MAX;
  if (!has_first || *end || options.last < options.first)
    give_up("`%s` is not a seed or a range of them", text);
}

static void parse_options(int count, char **words) {
  static const struct option known[] = {{"seeds", 1, NULL, 's'},   {"seconds", 1, NULL, 't'},
                                        {"replay", 1, NULL, 'f'},  {"repeat", 1, NULL, 'r'},
                                        {"without", 1, NULL, 'w'}, {"ignore-table", 0, NULL, 'i'},
                                        {"shrink", 1, NULL, 'k'},  {"patience", 1, NULL, 'h'},
                                        {"print", 0, NULL, 'p'},   {"naps", 1, NULL, 'n'},
                                        {"devices", 1, NULL, 'd'}, {NULL, 0, NULL, 0}};
  for (int option; (option = getopt_long(count, words, "", known, NULL)) != -1;) {
    switch (option) {
      case 's':
        parse_seeds(optarg);
        break;
      case 't':
        options.seconds = parse_number(optarg);
        break;
      case 'd':
        device.count = parse_number(optarg);
        if (device.count < 1 || device.count > MAX_DEVICES) give_up("use 1 to %d devices", MAX_DEVICES);
        break;
      case 'f':
        options.replay = optarg;
        break;
      case 'r':
        options.repeat = parse_number(optarg);
        break;
      case 'w':
        options.without = optarg;
        break;
      case 'i':
        options.ignores_table = true;
        break;
      case 'k':
        options.shrink = parse_number(optarg);
        break;
      case 'h':
        options.patience = parse_number(optarg);
        break;
      case 'n':
        take_naps(parse_number(optarg));
        break;
      case 'p':
        options.prints = true;
        break;
      default:
        give_up("%s", USAGE);
    }
  }
  if (optind < count || options.repeat < 1) give_up("%s", USAGE);
  if (options.replay) options.last = options.first;
  if (!options.seconds) options.seconds = options.last == UINT64_MAX ? 60 : 1e9;
  char *names = options.without ? strdup(options.without) : NULL;
  for (char *rest = names; rest;) leave_out(strsep(&rest, ","));
  free(names);
}

// The closing steps are shown only as far as one that failed.
static void print_program(const Program *program, const Outcome *outcome) {
  int shown = program->length;
  for (int i = 0; i <= MAX_THREADS; i++)
    if (outcome->steps[i] > shown) shown = outcome->steps[i];
  plan_program(program);
  for (int step = 0; step < shown; step++) {
    printf("  ");
    print_step(&planned[step]);
    for (int i = 0; i <= MAX_THREADS; i++)
      if (outcome->steps[i] == step + 1) printf("  # <- here");
    printf("\n");
  }
}

static void report(const char *command, uint64_t seed, Program *program, Outcome outcome) {
  int length = program->length;
  if (options.replay) {
    printf("%s fails on %s: %s\n", options.replay, device.driver, outcome.message);
  } else {
    printf("Seed %" PRIu64 " fails on %s: %s\n", seed, device.driver, outcome.message);
    printf("To repeat it: %s --seeds %" PRIu64 " --devices %u --repeat 1000%s%s%s\n", command, seed,
           device.count,
           options.without ? " --without " : "", options.without ? options.without : "",
           options.ignores_table ? " --ignore-table" : "");
  }
  if (shrink(program, &outcome, options.shrink))
    printf("Shrunk from %d steps to %d: %s\n", length, program->length, outcome.message);
  else if (options.shrink)
    printf("It did not fail again by itself. It may be rare, or need the programs before it.\n");
  print_program(program, &outcome);
}

static void print_summary(long programs, const long runs[MAX_OPERATIONS]) {
  long steps = 0;
  for (int i = 0; i < operation_count; i++) steps += runs[i];
  printf("%ld programs of %ld steps passed on %s\n", programs, steps, device.driver);
  for (int i = 0; i < operation_count; i++) printf("%s%s=%ld", i ? " " : "", operations[i]->name, runs[i]);
  printf("\n");
}

int main(int count, char **words) {
  static Program program;
  long programs = 0, runs[MAX_OPERATIONS] = {0};
  setlinebuf(stdout);
  parse_options(count, words);
  if (options.replay) read_program(options.replay, &program);
  open_device(options.ignores_table);
  if (options.replay && !plan_program(&program))
    give_up("%s is not valid here, or could race or hang: see step %d", options.replay, model.step_count + 1);

  printf("The device is ready\n");
  double deadline = seconds_now() + options.seconds;
  for (uint64_t seed = options.first; !programs || seconds_now() < deadline; seed++) {
    if (!options.replay) generate(seed, &program);
    if (options.prints) {
      printf("# Seed %" PRIu64 "\n", seed);
      print_program(&program, &(Outcome){.verdict = PASSED});
    }
    for (long run = 0; run < options.repeat; run++) {
      Outcome outcome = run_in_child(&program, options.patience);
      if (outcome.verdict == PASSED) continue;
      report(words[0], seed, &program, outcome);
      stop_child(options.patience);
      return 1;
    }
    programs++;
    for (int i = 0; i < program.length; i++) runs[find_operation(program.steps[i].operation->name)]++;
    if (seed == options.last) break;
  }
  Outcome outcome = stop_child(options.patience);
  if (outcome.verdict == PASSED)
    print_summary(programs, runs);
  else
    printf("After seed %" PRIu64 ", at the exit, %s\n", options.first + programs - 1, outcome.message);
  return outcome.verdict != PASSED;
}
