// Plays a program's effects on copies of its allocations in host memory.
#include "model.h"

Cell *expected[MAX_STEPS];
uint32_t salt;

static Cell *storage[MAX_OBJECTS];

static Cell *unknown_cells(size_t count) {
  Cell *cells = malloc(count * sizeof *cells);
  if (cells) return memset(cells, UNKNOWN >> 8, count * sizeof *cells);
  give_up("the model is out of memory");
}

static Cell *row_of(const Region *region, size_t row) {
  if (!region->storage) return NULL;
  Cell **cells = &storage[region->storage];
  if (!*cells) *cells = unknown_cells(end_of(&object(region->storage)->view));
  size_t rows = region->size[1];
  return *cells + region->offset + row % rows * region->pitch[0] + row / rows * region->pitch[1];
}

// `first` counts the bytes of the rows before this one.
static void change_row(const Effect *effect, Cell *to, const Cell *from, size_t width, size_t first) {
  // A period is a power of two, and zero gives a mask that keeps every bit.
  size_t mask = (size_t)effect->period - 1;
  switch (effect->change) {
    case FILL:
      for (size_t i = 0; i < width; i++) to[i] = noise(effect->key, (first + i) & mask);
      break;
    case COPY:
      memcpy(to, from, width * sizeof *to);
      break;
    case MIX:
    case MIX_IN:
      for (size_t i = 0; i < width; i++) {
        Cell old = effect->change == MIX_IN ? to[i] : 0;
        to[i] = (uint8_t)(3 * old + from[i] + effect->key) | ((old | from[i]) & UNKNOWN);
      }
      break;
    case FORGET:
      for (size_t i = 0; i < width; i++) to[i] = UNKNOWN;
      break;
    case EXPECT:
      memcpy(expected[effect->step] + first, from, width * sizeof *from);
      break;
  }
}

void compute_expected(void) {
  salt++;
  for (int step = 0; step < MAX_STEPS; step++) {
    free(expected[step]);
    expected[step] = NULL;
  }
  for (int i = 0; i < model.done_count; i++) {
    const Effect *effect = &model.effects[model.done[i]];
    const size_t *size = effect->change == EXPECT ? effect->from.size : effect->to.size;
    if (effect->change == EXPECT) expected[effect->step] = unknown_cells(size[0] * size[1] * size[2]);
    for (size_t row = 0; row < size[1] * size[2]; row++)
      change_row(effect, row_of(&effect->to, row), row_of(&effect->from, row), size[0], row * size[0]);
  }
  for (int id = 0; id < MAX_OBJECTS; id++) {
    free(storage[id]);
    storage[id] = NULL;
  }
}
