// Makes a server's driver give its device another name while the worker's cache has a file called `misname`.
#include "edit.h"

// After the header that asks for GNU's functions.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void edit(cl_device_info name, void *value, size_t size) {
  char flag[4096];
  snprintf(flag, sizeof flag, "%s/misname", getenv("HOME"));
  if (name == CL_DEVICE_NAME && size > 1 && !access(flag, F_OK)) *(char *)value = '?';
}
