// The model of a program: its objects, the order that the specification gives its actions, and what each
// action does to memory. It makes no OpenCL call, and refuses a step that is invalid, could race or could
// hang.
#ifndef MODEL_H
#define MODEL_H

#include "program.h"

enum { MAX_NODES = 512, MAX_CLAIMS = 512, MAX_EFFECTS = 160 };

// Refuses the step that is being picked or planned. It does not return.
_Noreturn void refuse(void);
#define require(condition) ((condition) ? (void)0 : refuse())
// Calls `action`, and returns whether it ended without refusing.
bool attempt(void (*action)(void *), void *argument);

// ---- order.c: the happens-before graph

// A moment in the program, such as a call, a command or a callback. A node is resolved once the steps so far
// make sure that it will happen. So a command behind a user event is unresolved, or held, until that is set.
typedef uint16_t Node;

typedef struct {
  uint64_t words[MAX_NODES / 64];
} Nodes;

static inline bool has(const Nodes *set, Node node) { return set->words[node / 64] >> node % 64 & 1; }
static inline void add(Nodes *set, Node node) { set->words[node / 64] |= (uint64_t)1 << node % 64; }
static inline void drop(Nodes *set, Node node) { set->words[node / 64] &= ~((uint64_t)1 << node % 64); }
// The first member after `node`, or zero.
Node next_in(const Nodes *set, Node node);
#define EACH_NODE(node, set) for (Node node = next_in(set, 0); node; node = next_in(set, node))

typedef struct {
  // What happens before it, and what it may have to wait for, which is no less.
  Nodes before, needs;
  // An open node waits for a step that is yet to come.
  bool is_open, is_on_host;
  // For a command.
  Id queue;
  Node enqueued;
  bool is_barrier;
} Vertex;

Node new_node(void);
Node open_node(void);
void close_node(Node node, Node cause);
void order(Node first, Node second);
// `second` may have to wait for `first`, but the program cannot count on that.
void may_delay(Node first, Node second);
bool is_resolved(Node node);
bool happens_before(Node first, Node second);
// Resolves every node that can be.
void resolve(void);

// ---- claims.c: races

typedef enum {
  BY_HOST,
  BY_DEVICE,
  // A transfer's hold on its host memory, from its call until it completes.
  BY_TRANSFER,
  // A map keeps commands away from its whole object, and other maps away from its range.
  BY_MAPPED_OBJECT,
  BY_MAPPED_RANGE,
} Party;

// KEEPS only needs the memory to exist.
typedef enum { KEEPS, READS, WRITES, FREES } Access;

// A use of a range of bytes, which lasts from `node` to `until`.
typedef struct {
  Node node, until;
  Party party;
  Access access;
  // The allocation, or the map, in which the range lies.
  Id space;
  size_t start, end;
  // A map or a stored pointer through which the use goes, and which must be ready by then.
  Id through;
  // The map whose unmap will set `until`.
  Id map;
  // The memory object or coarse-grained allocation that is used. Two devices cannot share one of those, even at
  // different addresses, while either writes to it.
  Id whole;
} Claim;

void claim(Claim claim);
// Refuses unless each claim of a node that has just been resolved comes after all that it conflicts with.
void check_claims(Node node);
// Whether no held command or callback will use this allocation.
bool is_quiet(Id space);
// Whether a claim that waits for `node` conflicts with one that the latest step has made and that does not.
bool holds_rival_of_last_step(Node node);

// ---- model.c: objects and steps

typedef enum {
  QUEUE = 1 << 0,
  EVENT = 1 << 1,
  USER_EVENT = 1 << 2,
  CALLBACK = 1 << 3,
  BUFFER = 1 << 4,
  IMAGE = 1 << 5,
  HOST = 1 << 6,
  COARSE = 1 << 7,
  FINE = 1 << 8,
  // Host and shared USM, and device USM.
  OPEN_USM = 1 << 9,
  DEVICE_USM = 1 << 10,
  BUFFER_MAP = 1 << 11,
  SVM_MAP = 1 << 12,
  IMAGE_MAP = 1 << 13,
  STORED_POINTER = 1 << 14,

  EVENTS = EVENT | USER_EVENT,
  MEM = BUFFER | IMAGE,
  SVM = COARSE | FINE,
  USM = OPEN_USM | DEVICE_USM,
  MAPS = BUFFER_MAP | SVM_MAP | IMAGE_MAP,
  // What has a width, a height and a depth of its own.
  BOXES = IMAGE | IMAGE_MAP,
  // What can be the host's side of a transfer.
  HOST_SIDE = HOST | FINE | OPEN_USM | BUFFER_MAP | SVM_MAP,
} Kinds;

// A box of bytes in the allocation that the object `storage` brought into being.
typedef struct {
  Id storage;
  size_t offset, size[3], pitch[2];
} Region;

typedef struct {
  Kinds kind;
  Flags flags;
  // Whether steps may still name it.
  bool is_live;
  // What it is a part, a view or a map of, and what a stored pointer points to.
  Id parent, target;
  Region view;
  // An image's bytes in a pixel.
  size_t element;
  // An event's completion, a callback's run, a memory object's deletion, or when a map or pointer is ready.
  Node node;
  // The end of the call that made it, and of each call or callback that has named it.
  Node made;
  Nodes users;
  // A queue's commands, and the index of its device.
  Nodes commands;
  cl_uint device;
  // The end of the latest call that mapped or unmapped any of this allocation.
  Node last_map;
  bool is_set, is_lent, is_constant, is_overwritten;
} Object;

typedef enum {
  // Repeats the first `period` bytes of the key's noise. With no period, it never repeats.
  FILL,
  COPY,
  // What the kernel `mix_bytes` does, without and with ACCUMULATE.
  MIX,
  MIX_IN,
  // Leaves bytes that the model does not know.
  FORGET,
  // Notes the bytes that the step must find.
  EXPECT,
} Change;

typedef struct {
  Change change;
  Node node;
  int step;
  Region to, from;
  uint32_t key, period;
} Effect;

// The nodes of a step. `action` is its command or its callback. Where it has neither, that is `call`, and so
// is `end` unless it blocks.
typedef struct {
  Node call, action, end;
  // The calls and callbacks of other threads that the step waits for before it starts.
  Nodes awaits;
} Moments;

typedef struct {
  int step_count, last_id, node_count, claim_count, effect_count, done_count;
  Nodes unresolved, unflushed;
  Node last_of_thread[MAX_THREADS];
  // The effects that are resolved, in an order in which they can happen.
  uint8_t done[MAX_EFFECTS];
  Object objects[MAX_OBJECTS];
  Vertex nodes[MAX_NODES];
  Claim claims[MAX_CLAIMS];
  Effect effects[MAX_EFFECTS];
} Model;

extern Model model;
// The steps that the model has taken, with their nodes. `now` is those of the step that is being planned.
extern Step planned[MAX_STEPS];
extern Moments moments[MAX_STEPS], *now;

static inline Object *object(Id id) { return &model.objects[id]; }
#define EACH_LIVE(id, kinds)                 \
  for (Id id = 1; id <= model.last_id; id++) \
    if (object(id)->is_live && object(id)->kind & (kinds))

void reset_model(void);
// Copies only what is in use, since the generator does so thousands of times for a program.
void copy_model(Model *to, const Model *from);
// Adds a step, or refuses and leaves the model unfit for use.
void plan(const Step *step);
Id unused_id(void);
Object *make(Id id, Kinds kind, Flags flags);
// Makes an object with an allocation of its own, or one that shares the bytes of `step->from`.
Object *make_storage(const Step *step, Kinds kind);
Object *make_view(const Step *step, Kinds kind);
// Says that the step needs an object. Those that its fields name are seen to already.
void use(Id id);
// Has the step's thread wait for the end of a call or a callback.
void await(Node node);
// Waits for every step that has named the object, and lets no more do so.
void retire(Id id);

// ---- queues.c: what queues add to the order

void plan_command(const Step *step);
// Puts `node` after each command of the queue that is known to have been enqueued.
void follow_queue(Id queue, Node node);
// Makes sure that the step reaches the queue after all earlier ones, whichever threads they are of.
void take_turn(Id queue);
void flush(Id queue);
bool holds_commands(Id queue);

// ---- effects.c: what steps do to memory

Region region_at(const Place *place, const size_t size[3]);
size_t end_of(const Region *region);
bool overlap(const Region *a, const Region *b);
// Claims a region of an object for the step's action.
void touch(Id id, const Region *region, Access access);
// The step changes `to`, by way of `from` if the change has a source. EXPECT has only `from`.
void affect(const Step *step, Change change);
// The same for a transfer, which also holds its host memory from the call on.
void transfer(const Step *step, Change change);
// Notes an effect and claims nothing.
void add_effect(Effect effect);
void apply_effects(Node node);

// ---- closing.c

// Adds the steps that set every user event, wait for every command, and end every map.
void wind_down(void);
// Adds those, and then the steps that release everything.
void close_program(void);
// Adds a step if it is valid and the program can still be closed. Otherwise it leaves the model as it was.
bool admit(const Step *step);
// Plans and closes a program. Returns false if it is not valid.
bool plan_program(const Program *program);

// ---- bytes.c

// A byte, or a value with the bit UNKNOWN for one that the specification leaves undefined.
typedef uint16_t Cell;
enum { UNKNOWN = 0x100 };

// Differs in each run, so that bytes left over from an earlier run of a program are wrong ones.
extern uint32_t salt;

// A quarter of the keys give one of four streams that are the same in every run, so that a cache finds them. Another
// quarter give runs of equal bytes after the longest pattern of a fill, so that they can be compressed.
static inline uint8_t noise(uint32_t key, size_t index) {
  const uint32_t stream = key % 4 == 0 ? key % 16 : key + 1000 * salt;
  if (key % 4 == 1 && index >= 128) index -= index % 24;
  uint32_t mixed = ((uint32_t)index + stream * 0x632be5abu) * 0x9e3779b1u;
  return (mixed ^ mixed >> 15) * 0x85ebca6bu >> 24;
}

// For each step that checks memory, the bytes that it must find, with no gaps between rows.
extern Cell *expected[MAX_STEPS];
// Works those out for the program that the model holds.
void compute_expected(void);

#endif
