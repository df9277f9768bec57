// Makes a server's first driver deny that it has images or shared memory, as none of the drivers that
// the tests can install does.
#include "edit.h"

static void edit(cl_device_info name, void *value, size_t size) {
  if (name == CL_DEVICE_IMAGE_SUPPORT || name == CL_DEVICE_SVM_CAPABILITIES) memset(value, 0, size);
}
