// Makes a server's compiler give another result for the same source and headers. If the folder of staged headers
// has a file `replacement`, each build first copies that over the file to which the link `replaced` leads.
#include "wrap.h"

#include <stdio.h>
#include <stdlib.h>

static typeof(clBuildProgram)* real_clBuildProgram;
static cl_int own_clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                                 const char* options, void(CL_CALLBACK* notify)(cl_program, void*), void* data) {
  FILE* from = fopen("replacement", "r");
  if (from) {
    FILE* to = fopen("replaced", "w");
    if (!to) abort();
    for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
    fclose(to);
    fclose(from);
  }
  return real_clBuildProgram(program, count, devices, options, notify, data);
}

static void* wrap(const char* name, void* found) {
  WRAP(clBuildProgram, real_clBuildProgram, own_clBuildProgram);
  return found;
}
