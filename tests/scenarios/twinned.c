// Memory that the host uses without mapping it, in the ways that matter where that is emulated.
#include "usm.h"

// Adds 1 to every `step`th word.
static void add_ones(enum kind kind, cl_uint *words, size_t count, cl_uint step) {
  static cl_kernel kernel;
  if (!kernel) kernel = kernel_of("kernel void k(global uint *v, uint step) { v[get_global_id(0) * step]++; }", "");
  point(kernel, 0, kind, words);
  SET(kernel, 1, step);
  OK(launch(queue, kernel, count, ALONE));
}

// Far more pages change than one search on the device has room for, and then they change back.
SCENARIO_IF(has_fine_svm, thousands_of_pages_change_at_once) {
  const size_t pages = 5000, step = 3 * KIB + 1, size = pages * step * sizeof(cl_uint);
  cl_uint *words = memset(allocate(FINE, size), 0, size);
  for (cl_uint round = 0; round < 2; round++) {
    add_ones(FINE, words, pages, step);
    OK(clFinish(queue));
    for (size_t i = 0; i < pages; i++) EXPECT(words[i * step], 1);
    OK(fill(FINE, queue, words, 0, size));
    OK(clFinish(queue));
    for (size_t i = 0; i < pages; i++) EXPECT(words[i * step], 0);
  }
}

// The host writes a page that an unreported launch has changed, and the device then puts all back as it was.
SCENARIO_IF(has_fine_svm, a_page_that_both_sides_wrote_can_return_to_what_it_was) {
  cl_uint *words = memset(allocate(FINE, 4 * KIB), 0, 4 * KIB);
  add_ones(FINE, words, 1, 1);
  OK(clFinish(queue));
  for (int round = 0; round < 20; round++) {
    add_ones(FINE, words, 1, 1);
    OK(clFlush(queue));
    usleep(2000);
    words[100] = 7;
    OK(clEnqueueSVMMemFill(queue, words, &(cl_uint){1}, 4, 4, ALONE));
    OK(fill(FINE, queue, words + 100, 0, 4));
    OK(clFinish(queue));
    REQUIRE(words[0] == 1 && words[100] == 0);
  }
}

static bool has_fine_svm_and_images(void) { return has_fine_svm() && has_images(); }

SCENARIO_IF(has_fine_svm_and_images, fine_memory_can_be_the_host_side_of_any_transfer) {
  const size_t size = 64 * KIB, corner[] = {0, 0, 0}, inside[] = {3, 2, 0}, region[] = {10, 4, 1};
  unsigned char *in = memcpy(allocate(FINE, size), random_bytes(size), size), *out = memset(allocate(FINE, size), 0, size);
  const cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
  const cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 16, .image_height = 8};
  cl_mem buffer = zeroed(size), image = MAKE(clCreateImage, context, CL_MEM_COPY_HOST_PTR, &format, &shape, in + 4);
  OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 1, 4, in + 5, ALONE));
  OK(clEnqueueWriteBufferRect(queue, buffer, CL_FALSE, inside, inside, region, 20, 0, 33, 0, in + 9, ALONE));
  OK(clEnqueueWriteImage(queue, image, CL_FALSE, inside, region, 100, 0, in + 1001, ALONE));
  OK(clEnqueueReadBufferRect(queue, buffer, CL_FALSE, corner, inside, region, 20, 0, 50, 0, out, ALONE));
  OK(clEnqueueReadImage(queue, image, CL_FALSE, corner, region, 0, 0, out + 1000, ALONE));
  OK(clEnqueueReadImage(queue, image, CL_TRUE, inside, region, 44, 0, out + 2001, ALONE));
  REQUIRE(!memcmp(out + 103 + 1, in + 5, 4) && !memcmp(out + 103 + 103, in + 9 + 69, 7));
  REQUIRE(!memcmp(out + 1000, in + 4, 40) && !memcmp(out + 2001 + 3 * 44, in + 1301, 40) && !out[2001 + 40]);
  SAME(digest(out, size));
}

// Slices need not be whole rows apart, and the largest image needs several chunks.
SCENARIO_IF(has_fine_svm_and_images, fine_memory_fills_layered_images_with_any_pitches) {
  const cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
  const struct {
    cl_mem_object_type type;
    size_t width, height, layers, origin[3], region[3], row, slice;
  } cases[] = {
      {CL_MEM_OBJECT_IMAGE3D, 8, 8, 8, {1, 2, 3}, {4, 4, 4}, 20, 128},
      {CL_MEM_OBJECT_IMAGE2D_ARRAY, 400, 300, 3, {0, 0, 1}, {400, 300, 2}, 1604, 1604 * 300 + 8},
      {CL_MEM_OBJECT_IMAGE1D_ARRAY, 16, 0, 6, {1, 2, 0}, {8, 3, 1}, 32, 32},
      {CL_MEM_OBJECT_IMAGE1D_ARRAY, 16, 0, 6, {0, 1, 0}, {16, 5, 1}, 80, 80},
  };
  unsigned char *in = memcpy(allocate(FINE, MIB), random_bytes(MIB), MIB), *out = allocate(FINE, MIB), *plain = malloc(MIB);
  for (const typeof(*cases) *it = cases; it < cases + sizeof cases / sizeof *cases; it++) {
    cl_image_desc shape = {.image_type = it->type, .image_width = it->width, .image_height = it->height};
    *(it->type == CL_MEM_OBJECT_IMAGE3D ? &shape.image_depth : &shape.image_array_size) = it->layers;
    cl_mem image = MAKE(clCreateImage, context, 0, &format, &shape, NULL);
    OK(clEnqueueWriteImage(queue, image, CL_FALSE, it->origin, it->region, it->row, it->slice, in, ALONE));
    OK(clEnqueueReadImage(queue, image, CL_TRUE, it->origin, it->region, it->row, it->slice, memset(plain, 0, MIB), ALONE));
    OK(clEnqueueReadImage(queue, image, CL_TRUE, it->origin, it->region, it->row, it->slice, memset(out, 0, MIB), ALONE));
    REQUIRE(!memcmp(out, plain, MIB) && !memcmp(out + it->slice, in + it->slice, 4 * it->region[0]));
    SAME(digest(out, MIB));
  }
}

// Fills so many MiB on the host. Then each side changes one word, again and again.
PROGRAM(change_a_word_of_much_fine_memory) {
  const size_t size = (size_t)parameter * MIB;
  cl_uint *words = memset(allocate(FINE, size), 1, size);
  for (cl_uint round = 1; round <= 3; round++) {
    words[size / 8]++;
    add_ones(FINE, words + size / 8, 1, 1);
    OK(clFinish(queue));
    EXPECT(words[size / 8], 0x01010101 + 2 * round);
  }
}

// Each round changes memory of each kind on both sides, and holds a launch across the pause.
PROGRAM(use_twinned_memory_in_rounds) {
  const size_t size = 3 * MIB + 100, last = size / 4 - 1;
  const enum kind kinds = has_usm() ? SHARED : FINE;
  cl_uint *all[SHARED + 1];
  for (enum kind kind = FINE; kind <= kinds; kind++) all[kind] = memset(allocate(kind, size), 0, size);
  for (cl_uint round = 1; round <= (cl_uint)parameter; round++) {
    cl_event gate = MAKE(clCreateUserEvent, context);
    for (enum kind kind = FINE; kind <= kinds; kind++) {
      all[kind][last] += 10;
      all[kind][size / 8] = 5;
      add_ones(kind, all[kind], 2, last);
    }
    OK(clFinish(queue));
    OK(clEnqueueMarkerWithWaitList(queue, 1, &gate, NULL));
    for (enum kind kind = FINE; kind <= kinds; kind++) {
      add_ones(kind, all[kind], 2, last);
      OK(fill(kind, queue, all[kind] + size / 8, 0, 4));
    }
    OK(clFlush(queue));
    pause_at("round");
    for (enum kind kind = FINE; kind <= kinds; kind++) all[kind][0] += 100;
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    OK(clFinish(queue));
    for (enum kind kind = FINE; kind <= kinds; kind++)
      REQUIRE(all[kind][0] == 102 * round && all[kind][last] == 12 * round && !all[kind][size / 8]);
  }
}
