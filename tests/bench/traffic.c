// traffic NAME
//
// Each workload is a habit of real programs that can waste a link's bytes or round trips, and checks its
// result. `traffic --list` names them. Only the two scenes have the same data in every run.
#include <pthread.h>
#include <stdatomic.h>
#include <sys/random.h>
#include <unistd.h>

#include "device.h"

static cl_command_queue queue;

// A generator's next number, by SplitMix64. No compressor shrinks a run of them.
static cl_ulong next_random(cl_ulong *state) {
  cl_ulong mixed = *state += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
  return mixed ^ mixed >> 31;
}

static cl_ulong new_seed(void) {
  cl_ulong seed;
  REQUIRE(getentropy(&seed, sizeof seed) == 0);
  return seed;
}

static cl_uint *random_words(size_t size, cl_ulong seed) {
  cl_uint *words = allocate(size);
  for (size_t index = 0; index < size / sizeof *words; index++) words[index] = (cl_uint)next_random(&seed);
  return words;
}

static cl_mem new_counter(void) { return new_buffer(CL_MEM_COPY_HOST_PTR, sizeof(cl_uint), &(cl_uint){0}); }

static void *map(cl_mem buffer, cl_map_flags flags, size_t size) {
  return MADE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, size, ALONE, &code));
}

// Compares the device's copy with the host's by a digest of each of 64 parts, so that only those travel.
static void expect_contents(cl_mem buffer, const cl_uint *words, size_t size) {
  enum { PARTS = 64 };
  static cl_kernel digest;
  static cl_mem digests;
  if (!digest) {
    digest = new_kernel("digest",
                        "kernel void digest(global const uint *words, uint length, global uint *digests) {\n"
                        "  uint part = get_global_id(0), state = 0;\n"
                        "  for (uint at = 0; at < length; at++)\n"
                        "    state = (state ^ words[part * length + at]) * 16777619;\n"
                        "  digests[part] = state;\n"
                        "}\n",
                        "");
    digests = new_buffer(CL_MEM_WRITE_ONLY, PARTS * sizeof(cl_uint), NULL);
  }
  const cl_uint length = (cl_uint)(size / sizeof *words / PARTS);
  cl_uint found[PARTS];
  SET(digest, 0, buffer);
  SET(digest, 1, length);
  SET(digest, 2, digests);
  launch(queue, digest, PARTS);
  OK(clEnqueueReadBuffer(queue, digests, CL_TRUE, 0, sizeof found, found, ALONE));
  for (size_t part = 0; part < PARTS; part++) {
    cl_uint state = 0;
    for (size_t at = 0; at < length; at++) state = (state ^ words[part * length + at]) * 16777619;
    REQUIRE(found[part] == state);
  }
}

// A renderer loads 64 MiB of geometry. An edit inserts bytes, and so moves all that follows them.
static void load_scene(size_t inserted) {
  const size_t size = 64 * MIB, place = 20000000;
  cl_uint *geometry = random_words(size, 2026);
  char *edit = (char *)geometry + place;
  memmove(edit + inserted, edit, size - place - inserted);
  memset(edit, 'e', inserted);
  expect_contents(new_buffer(CL_MEM_COPY_HOST_PTR, size, geometry), geometry, size);
  free(geometry);
}

static void scene(void) { load_scene(0); }
static void edited_scene(void) { load_scene(400); }

// The program writes a whole table of 16 MiB ten times, although only one entry is new each time.
static void rewrites(void) {
  const size_t size = 16 * MIB;
  cl_uint *table = random_words(size, new_seed());
  cl_mem buffer = new_buffer(CL_MEM_READ_ONLY, size, NULL);
  for (size_t pass = 0; pass < 10; pass++) {
    table[pass * 400009] ^= 1;
    OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, size, table, ALONE));
    expect_contents(buffer, table, size);
  }
  free(table);
}

// A segmentation has 32 MiB of labels below 200, in runs of 16. They go up, change, and come down from a copy.
static void labels(void) {
  const size_t size = 32 * MIB, count = size / sizeof(cl_uint);
  cl_uint *before = allocate(size), *after = allocate(size), label = 0;
  cl_ulong seed = new_seed();
  for (size_t index = 0; index < count; index++) {
    if (index % 16 == 0) label = (cl_uint)(next_random(&seed) % 200);
    before[index] = label;
  }
  cl_mem working = new_buffer(CL_MEM_COPY_HOST_PTR, size, before), result = new_buffer(0, size, NULL);
  cl_kernel renumber =
      new_kernel("renumber", "kernel void renumber(global uint *labels) { labels[get_global_id(0)]++; }", "");
  SET(renumber, 0, working);
  launch(queue, renumber, count);
  OK(clEnqueueCopyBuffer(queue, working, result, 0, 0, size, ALONE));
  OK(clEnqueueReadBuffer(queue, result, CL_TRUE, 0, size, after, ALONE));
  for (size_t index = 0; index < count; index++) REQUIRE(after[index] == before[index] + 1);
  free(before);
  free(after);
}

// An image library fills a new tile of 8 MiB through a map, and touches it five times before any kernel runs.
static void maps(void) {
  const size_t size = 8 * MIB;
  cl_uint *pixels = random_words(size, new_seed());
  cl_mem tile = new_buffer(CL_MEM_ALLOC_HOST_PTR, size, NULL);
  cl_uint *mapped = map(tile, CL_MAP_WRITE, size);
  memcpy(mapped, pixels, size);
  OK(clEnqueueUnmapMemObject(queue, tile, mapped, ALONE));
  for (size_t touch = 0; touch < 5; touch++) {
    mapped = map(tile, CL_MAP_READ | CL_MAP_WRITE, size);
    REQUIRE(mapped[touch] == pixels[touch]);
    mapped[touch] = pixels[touch] = ~pixels[touch];
    OK(clEnqueueUnmapMemObject(queue, tile, mapped, ALONE));
  }
  expect_contents(tile, pixels, size);
  free(pixels);
}

// The program makes a buffer only to get pinned memory, from which it writes 8 MiB to another.
static void staging(void) {
  const size_t size = 8 * MIB;
  cl_uint *stale = random_words(size, new_seed()), *features = random_words(size, new_seed());
  cl_mem pinned = new_buffer(CL_MEM_USE_HOST_PTR, size, stale), target = new_buffer(0, size, NULL);
  void *mapped = map(pinned, CL_MAP_WRITE_INVALIDATE_REGION, size);
  memcpy(mapped, features, size);
  OK(clEnqueueWriteBuffer(queue, target, CL_TRUE, 0, size, mapped, ALONE));
  OK(clEnqueueUnmapMemObject(queue, pinned, mapped, ALONE));
  OK(clReleaseMemObject(pinned));
  expect_contents(target, features, size);
  free(stale);
  free(features);
}

// The least that a program can do: it connects, and gets one answer.
static void hello(void) { REQUIRE(first_word(queue, new_counter()) == 0); }

// A library starts by building twenty variants of a kernel, and launches each once.
static void cached_kernels(void) {
  cl_mem sum = new_counter();
  cl_uint expected = 0;
  for (cl_uint variant = 1; variant <= 20; variant++) {
    char options[32];
    snprintf(options, sizeof options, "-DVARIANT=%u", variant);
    cl_kernel add = new_kernel("add", "kernel void add(global uint *sum) { *sum += VARIANT; }", options);
    SET(add, 0, sum);
    launch(queue, add, 1);
    expected += variant;
  }
  REQUIRE(first_word(queue, sum) == expected);
}

// A buffer is filled by twenty blocking writes of 256 KiB.
static void blocking_writes(void) {
  const size_t piece = 256 * KIB, size = 20 * piece;
  cl_uint *words = random_words(size, new_seed());
  cl_mem buffer = new_buffer(0, size, NULL);
  for (size_t offset = 0; offset < size; offset += piece)
    OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, offset, piece, (char *)words + offset, ALONE));
  expect_contents(buffer, words, size);
  free(words);
}

enum { LARGE_WORDS = 2 << 20 };
static cl_uint *large_copy;
static atomic_bool is_copied;

static void *copy_large(void *buffer) {
  OK(clEnqueueReadBuffer(new_queue(), buffer, CL_TRUE, 0, LARGE_WORDS * sizeof(cl_uint), large_copy, ALONE));
  atomic_store(&is_copied, 1);
  return NULL;
}

// One thread reads 8 MiB, while another keeps waiting for a marker and reading a word on its own queue. It prints
// the longest time that the two took, in seconds.
static void small_beside_large(void) {
  cl_mem large = new_buffer(0, LARGE_WORDS * sizeof(cl_uint), NULL), small = new_counter();
  cl_kernel scatter = new_kernel("scatter",
                                 "kernel void scatter(global uint *words, ulong seed) {\n"
                                 "  ulong mixed = seed + (get_global_id(0) + 1) * 0x9E3779B97F4A7C15;\n"
                                 "  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;\n"
                                 "  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;\n"
                                 "  words[get_global_id(0)] = mixed ^ mixed >> 31;\n"
                                 "}\n",
                                 "");
  cl_ulong seed = new_seed();
  SET(scatter, 0, large);
  SET(scatter, 1, seed);
  launch(queue, scatter, LARGE_WORDS);
  OK(clFinish(queue));
  large_copy = allocate(LARGE_WORDS * sizeof(cl_uint));
  pthread_t reader;
  REQUIRE(pthread_create(&reader, NULL, copy_large, large) == 0);
  double longest = 0;
  do {
    const double started = now();
    OK(clEnqueueMarkerWithWaitList(queue, ALONE));
    OK(clFinish(queue));
    REQUIRE(first_word(queue, small) == 0);
    const double taken = now() - started;
    if (taken > longest) longest = taken;
    usleep(2000);
  } while (!atomic_load(&is_copied));
  REQUIRE(pthread_join(reader, NULL) == 0);
  for (size_t index = 0; index < LARGE_WORDS; index++) REQUIRE(large_copy[index] == (cl_uint)next_random(&seed));
  printf("%.3f\n", longest);
}

#define WORKLOAD(name) {#name, name}

static const struct {
  const char *name;
  void (*run)(void);
} WORKLOADS[] = {
    WORKLOAD(scene),          WORKLOAD(edited_scene),    WORKLOAD(rewrites),           WORKLOAD(labels),
    WORKLOAD(maps),           WORKLOAD(staging),         WORKLOAD(hello),              WORKLOAD(cached_kernels),
    WORKLOAD(blocking_writes), WORKLOAD(small_beside_large),
};

int main(int argc, char **argv) {
  const char *wanted = argc == 2 ? argv[1] : "";
  const int is_listing = !strcmp(wanted, "--list");
  for (size_t index = 0; index < COUNT(WORKLOADS); index++) {
    if (is_listing) puts(WORKLOADS[index].name);
    if (strcmp(wanted, WORKLOADS[index].name)) continue;
    open_device();
    queue = new_queue();
    WORKLOADS[index].run();
    return 0;
  }
  if (is_listing) return 0;
  fputs("usage: traffic NAME, or traffic --list\n", stderr);
  return 2;
}
