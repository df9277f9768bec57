// Random choices, for the `pick` of an operation. Each refuses the step if there is nothing to choose.
#ifndef PICK_H
#define PICK_H

#include "model.h"

void seed_choices(uint64_t seed);
size_t below(size_t limit);
static inline bool one_in(size_t count) { return below(count) == 0; }
#define ONE_OF(...) (((const Flags[]){__VA_ARGS__})[below(COUNT(((const Flags[]){__VA_ARGS__})))])
// Flags that are each set once in `count` times.
Flags some_of(Flags flags, size_t count);

// What sets one program apart from the next. Few objects make steps meet, and a narrow choice goes deep.
typedef struct {
  // The most live objects of a kind, and the size of a large one.
  int crowd;
  size_t scale;
} Style;
extern Style style;

// Gives the step a new object to make, unless the program has enough of these kinds.
void pick_new(Step *step, Kinds kinds);
// A live object, often one that the step before has named, or that a held command will use.
Id pick_object(Kinds kinds);
size_t pick_allocation_size(void);
// From 1 to `most`: often all of it, or a size beside one of TeleCL's thresholds.
size_t pick_length(size_t most);
// The flags that limit what kernels or the host may do with a memory object.
Flags pick_access(void);

// How bytes lie in an object that is not an image: in one row, in rows without gaps, or in rows with pitches.
typedef enum { LINEAR, PACKED, PITCHED } Layout;
// Chooses `to`, `from` and `size`. With no kinds, a place is left as it is.
void pick_places(Step *step, Kinds to, Kinds from, Layout layout);
// Chooses where a box of the step's size lies in `place->id`.
void pick_origin(const Step *step, Place *place, Layout layout, size_t element);
// Makes a fill of `to` into one with a pattern of `value` bytes.
void pick_pattern(Step *step);

// generate.c
void generate(uint64_t seed, Program *program);

#endif
