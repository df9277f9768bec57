#include "device.h"

#include "model.h"

Device device = {.count = 1};

#define POCL "The pocl project"
#define POCL_3 POCL " 3."
#define POCL_5 POCL " 5."
#define POCL_7 POCL " 7."
// The versions of this runtime start with a year.
#define INTEL_CPU "Intel(R) Corporation 20"

// What fails on a driver directly, with no TeleCL in between. `driver` is a part of `device.driver`.
static const struct {
  const char *driver, *name, *reason;
} left_out[] = {
    {POCL, "BLOCKING_OVERTAKES", "a blocking call waits for its whole queue, even an out-of-order one"},
    {POCL, "MARKER_OVERTAKES", "a marker waits for all earlier commands, even if it has a wait list"},
    {POCL, "migrate+TO_HOST", "it waits for any earlier command on the object, even one that is held"},
    {POCL, "barrier+OUT_OF_ORDER+WAIT_LIST", "commands after it no longer wait for an earlier barrier"},
    {POCL_3, "copy_image+IMAGE_1D_BUFFER", "it gives CL_INVALID_MEM_OBJECT"},
    {POCL_3, "fill_image+IMAGE_1D_BUFFER", "it crashes"},
    {POCL_3, "image_to_buffer+IMAGE_1D_BUFFER", "it crashes"},
    {POCL_3, "buffer_to_image+SUB_BUFFER", "it crashes"},
    {POCL_3, "image_to_buffer+SUB_BUFFER", "it crashes"},
    {POCL_3, "IN_DESTRUCTOR+IMAGE_1D_BUFFER", "the callback never runs"},
    {POCL_3, "image+SUB_BUFFER", "it gives CL_INVALID_MEM_OBJECT"},
    {POCL_3, "copy_rect+SUB_BUFFER", "it crashes"},
    {POCL_3, "IN_DESTRUCTOR+SUB_BUFFER", "the callback runs before the commands on the sub-buffer"},
    {POCL_5, "IMAGE_1D_BUFFER", "a fill or a copy to a buffer crashes"},
    {POCL_5, "SUB_BUFFER", "a copy from an image or of a rectangle crashes"},
    {POCL_7, "SUB_BUFFER",
     "a released sub-buffer is not deleted while its parent has a held command, or PoCL aborts on a lock"},
    {INTEL_CPU, "BLOCKING_COMPLETES",
     "a blocking write returns once it has copied its source, before it is complete"},
    {INTEL_CPU, "IN_DESTRUCTOR",
     "an object is not deleted while the program keeps the event of a command on it"},
    {INTEL_CPU, "LISTS_USM", "a launch gives CL_INVALID_OPERATION unless indirect access is set too"},
    {INTEL_CPU, "copy_image+WITHIN_ONE+IMAGE_2D_ARRAY", "it gives CL_MEM_COPY_OVERLAP for different layers"},
    {INTEL_CPU, "copy_image+WITHIN_ONE+IMAGE_1D_ARRAY", "it gives CL_MEM_COPY_OVERLAP for different layers"},
    {INTEL_CPU, "CHAINED_TRANSFERS", "a held blocking write does not read its source when its turn comes"},
    {INTEL_CPU, "RELEASE_WHILE_HELD", "commands that wait for those of a released queue can hang"},
};

void leave_out(const char *name) {
  char text[256], *rest = text;
  snprintf(text, sizeof text, "%s", name);
  Exclusion exclusion = {0};
  for (const char *part; (part = strsep(&rest, "+")); exclusion.flags |= find_flag(part)) {
    int index = find_operation(part);
    if (index < 0 && !find_flag(part)) give_up("there is no operation, flag or liberty `%s`", part);
    if (index >= 0) exclusion.operation = operations[index];
  }
  if (device.exclusion_count == COUNT(device.exclusions)) give_up("too much is left out");
  device.exclusions[device.exclusion_count++] = exclusion;
  device.without |= find_flag(name);
}

bool is_left_out(const Step *step) {
  Flags flags =
      step->flags | object(step->queue)->flags | object(step->to.id)->flags | object(step->from.id)->flags;
  for (int i = 0; i < MAX_WAITS; i++) flags |= step->waits[i] ? WAIT_LIST : 0;
  if (step->to.id && step->to.id == step->from.id) flags |= WITHIN_ONE;
  if (object(step->trigger)->kind & MEM) flags |= IN_DESTRUCTOR | object(step->trigger)->flags;
  for (size_t i = 0; i < device.exclusion_count; i++) {
    const Exclusion *it = &device.exclusions[i];
    if ((!it->operation || it->operation == step->operation) && !(it->flags & ~flags)) return true;
  }
  return step->flags & device.without;
}

// A number that the device gives, or zero if it does not know the query.
static uint64_t ask(cl_device_id id, cl_device_info query) {
  uint64_t answer = 0;
  return clGetDeviceInfo(id, query, sizeof answer, &answer, NULL) == CL_SUCCESS ? answer : 0;
}

static void needs(bool is_offered, Flags flags) { device.without |= is_offered ? 0 : flags; }

void describe_device(cl_platform_id platform, cl_device_id id, bool ignores_table) {
  static char extensions[1 << 14];
  char vendor[250] = "", version[250] = "";
  clGetPlatformInfo(platform, CL_PLATFORM_VENDOR, sizeof vendor, vendor, NULL);
  clGetDeviceInfo(id, CL_DRIVER_VERSION, sizeof version, version, NULL);
  clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions, NULL);
  snprintf(device.driver, sizeof device.driver, "%s %s", vendor, version);
  device.sub_buffer_alignment = ask(id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;

  static cl_name_version listed[256];
  clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS_WITH_VERSION, sizeof listed, listed, NULL);
  for (size_t i = 0; i < COUNT(listed); i++)
    if (!strcmp(listed[i].name, "cl_khr_command_buffer"))
      device.has_command_buffers = listed[i].version == CL_MAKE_VERSION(0, 9, 8);

  bool has_usm = strstr(extensions, "cl_intel_unified_shared_memory");
  needs(ask(id, CL_DEVICE_QUEUE_PROPERTIES) & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, OUT_OF_ORDER);
  needs(ask(id, CL_DEVICE_IMAGE_SUPPORT),
        IMAGE_1D | IMAGE_1D_BUFFER | IMAGE_1D_ARRAY | IMAGE_2D | IMAGE_2D_ARRAY | IMAGE_3D);
  needs(ask(id, CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER, SVM_COARSE);
  needs(ask(id, CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER, SVM_FINE);
  needs(has_usm && ask(id, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL), USM_HOST);
  needs(has_usm && ask(id, CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL), USM_SHARED);
  needs(has_usm && ask(id, CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL), USM_DEVICE);
  // These two belong to one device.
  needs(device.count == 1, USM_SHARED | USM_DEVICE);

  for (size_t i = 0; i < COUNT(left_out) && !ignores_table; i++)
    if (strstr(device.driver, left_out[i].driver)) leave_out(left_out[i].name);
}
