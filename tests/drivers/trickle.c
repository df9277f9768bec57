// Makes a driver's commands seem to end one at a time, just as fast as the server can ask about them: of the
// questions about a command that has ended, only every eighth gets the true answer, and slowly.
#include "wrap.h"

#include <unistd.h>

static typeof(clGetEventInfo) *real_clGetEventInfo;
static cl_int own_clGetEventInfo(cl_event event, cl_event_info name, size_t size, void *value, size_t *out) {
  static unsigned asked;
  const cl_int code = real_clGetEventInfo(event, name, size, value, out);
  cl_int *status = value;
  if (code || name != CL_EVENT_COMMAND_EXECUTION_STATUS || *status != CL_COMPLETE) return code;
  if (++asked % 8)
    *status = CL_RUNNING;
  else
    usleep(5000);
  return code;
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetEventInfo, real_clGetEventInfo, own_clGetEventInfo);
  return found;
}
