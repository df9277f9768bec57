// For a library that is preloaded into a server, and that changes which extensions its devices list.
#include <CL/cl_ext.h>
#include <stdbool.h>
#include <stdio.h>

#define WAITS cl_uint count, const cl_event *list, cl_event *event

// Gives the answer of a query.
static cl_int give(const void *answer, size_t length, size_t room, void *value, size_t *size) {
  if (value && room < length) return CL_INVALID_VALUE;
  if (value) memcpy(value, answer, length);
  if (size) *size = length;
  return CL_SUCCESS;
}

// Answers one of the two queries for extensions, without those that are `denied` and with those that are `claimed`.
// Each is names with spaces between them.
static inline cl_int give_extensions(typeof(clGetDeviceInfo) *real, cl_device_id device, cl_device_info name,
                              const char *denied, const char *claimed, size_t room, void *value, size_t *size) {
  static char own[1 << 14], names[1 << 14];
  static cl_name_version all[256];
  size_t count = 0, end = 0;
  const cl_int code = real(device, CL_DEVICE_EXTENSIONS, sizeof own, own, NULL);
  snprintf(own + strlen(own), sizeof own - strlen(own), " %s", claimed);
  for (char *rest, *word = strtok_r(own, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
    if (strstr(denied, word)) continue;
    all[count] = (cl_name_version){CL_MAKE_VERSION(1, 0, 0), ""};
    snprintf(all[count++].name, sizeof all->name, "%s", word);
    end += (size_t)snprintf(names + end, sizeof names - end, "%s ", word);
  }
  if (code) return code;
  return name == CL_DEVICE_EXTENSIONS ? give(names, end + 1, room, value, size)
                                      : give(all, count * sizeof *all, room, value, size);
}

static inline bool is_about_extensions(cl_device_info name) {
  return name == CL_DEVICE_EXTENSIONS || name == CL_DEVICE_EXTENSIONS_WITH_VERSION;
}
