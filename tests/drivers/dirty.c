// Along with MALLOC_PERTURB_, makes a server's first driver look like a GPU's whose new memory holds old
// bytes.
#include "edit.h"

static void edit(cl_device_info name, void *value, size_t size) {
  if (name == CL_DEVICE_TYPE) memcpy(value, &(cl_device_type){CL_DEVICE_TYPE_GPU}, size);
}
