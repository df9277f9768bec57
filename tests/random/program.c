// The list of operations, and programs as text.
#include "program.h"

#include <ctype.h>
#include <stdarg.h>

#include "model.h"

const Operation *operations[MAX_OPERATIONS];
int operation_count;

#define FLAG_NAME(name) #name,
static const char *const flag_names[] = {FLAGS(FLAG_NAME)};

void give_up(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  exit(2);
}

// The list is sorted so that a seed means the same whatever the order in which the files were linked.
void enrol(const Operation *operation) {
  if (operation_count == MAX_OPERATIONS) give_up("there are too many operations");
  int at = operation_count++;
  for (; at && strcmp(operations[at - 1]->name, operation->name) > 0; at--)
    operations[at] = operations[at - 1];
  operations[at] = operation;
}

int find_operation(const char *name) {
  for (int i = 0; i < operation_count; i++)
    if (!strcmp(operations[i]->name, name)) return i;
  return -1;
}

Flags find_flag(const char *name) {
  for (int bit = 0; bit < FLAG_COUNT; bit++)
    if (!strcmp(flag_names[bit], name)) return (Flags)1 << bit;
  return 0;
}

static void print_id(const char *label, Id id) {
  static const char *const kinds[] = {"queue", "event", "user", "callback", "buffer",
                                      "image", "host",  "svm",  "fine",     "usm",
                                      "usm",   "map",   "map",  "map",      "pointer"};
  if (id) printf("%s%s%d", label, kinds[__builtin_ctz(object(id)->kind)], id);
}

static void print_place(const char *label, const Place *place) {
  const size_t *origin = place->origin;
  print_id(label, place->id);
  if (place->pitch[0])
    printf("[%zu,%zu,%zu/%zu,%zu]", origin[0], origin[1], origin[2], place->pitch[0], place->pitch[1]);
  else if (origin[1] || origin[2])
    printf("[%zu,%zu,%zu]", origin[0], origin[1], origin[2]);
  else if (origin[0])
    printf("[%zu]", origin[0]);
}

void print_step(const Step *step) {
  printf("t%d %s", step->thread, step->operation->name);
  print_id(" makes=", step->made);
  print_id(" when=", step->trigger);
  print_id(" on=", step->queue);
  print_place(" to=", &step->to);
  print_place(" from=", &step->from);
  if (step->size[0]) printf(" size=%zu", step->size[0]);
  if (step->size[1] > 1 || step->size[2] > 1) printf("x%zux%zu", step->size[1], step->size[2]);
  if (step->value) printf(" value=%u", step->value);
  if (step->key) printf(" key=%u", step->key);
  for (int i = 0; i < MAX_WAITS; i++) print_id(" after=", step->waits[i]);
  print_id(" event=", step->event);
  for (int bit = 0; bit < FLAG_COUNT; bit++)
    if (step->flags >> bit & 1) printf(" %s", flag_names[bit]);
}

static Id parse_id(const char *text) {
  while (isalpha((unsigned char)*text)) text++;
  unsigned long id = strtoul(text, NULL, 10);
  if (!id || id >= MAX_OBJECTS) give_up("an object's number must be from 1 to %d", MAX_OBJECTS - 1);
  return (Id)id;
}

static Place parse_place(const char *text) {
  Place place = {.id = parse_id(text)};
  size_t *origin = place.origin;
  const char *box = strchr(text, '[');
  if (box) sscanf(box, "[%zu,%zu,%zu/%zu,%zu", origin, origin + 1, origin + 2, place.pitch, place.pitch + 1);
  return place;
}

static void parse_word(Step *step, char *word) {
  const char *name = strsep(&word, "=");
  int waits = 0;
  while (waits < MAX_WAITS && step->waits[waits]) waits++;
  if (!word && find_flag(name))
    step->flags |= find_flag(name);
  else if (!word)
    give_up("there is no flag `%s`", name);
  else if (!strcmp(name, "makes"))
    step->made = parse_id(word);
  else if (!strcmp(name, "when"))
    step->trigger = parse_id(word);
  else if (!strcmp(name, "on"))
    step->queue = parse_id(word);
  else if (!strcmp(name, "to"))
    step->to = parse_place(word);
  else if (!strcmp(name, "from"))
    step->from = parse_place(word);
  else if (!strcmp(name, "size"))
    sscanf(word, "%zux%zux%zu", step->size, step->size + 1, step->size + 2);
  else if (!strcmp(name, "value"))
    step->value = strtoul(word, NULL, 10);
  else if (!strcmp(name, "key"))
    step->key = strtoul(word, NULL, 10);
  else if (!strcmp(name, "after") && waits < MAX_WAITS)
    step->waits[waits] = parse_id(word);
  else if (!strcmp(name, "event"))
    step->event = parse_id(word);
  else
    give_up("a step cannot have this `%s`", name);
}

void read_program(const char *path, Program *program) {
  FILE *file = fopen(path, "r");
  if (!file) give_up("cannot read %s: %m", path);
  program->length = 0;
  for (char line[1024]; fgets(line, sizeof line, file);) {
    line[strcspn(line, "#\n")] = 0;
    const char *thread = strtok(line, " "), *name = strtok(NULL, " ");
    if (!thread) continue;
    Step step = {.size = {0, 1, 1}};
    int index = name ? find_operation(name) : -1;
    if (sscanf(thread, "t%d", &step.thread) != 1 || step.thread < 0 || step.thread >= MAX_THREADS ||
        index < 0)
      give_up("step %d must start with a thread and an operation", program->length + 1);
    if (program->length == MAX_STEPS) give_up("a program has at most %d steps", MAX_STEPS);
    step.operation = operations[index];
    for (char *word; (word = strtok(NULL, " "));) parse_word(&step, word);
    program->steps[program->length++] = step;
  }
  fclose(file);
}
