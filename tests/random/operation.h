// All that a file of operations needs.
#ifndef OPERATION_H
#define OPERATION_H

#include "device.h"
#include "model.h"
#include "pick.h"
#include "run.h"

static inline void require_host_reads(Id id) {
  require(!(object(id)->flags & (HOST_WRITE_ONLY | HOST_NO_ACCESS)));
}
static inline void require_host_writes(Id id) {
  require(!(object(id)->flags & (HOST_READ_ONLY | HOST_NO_ACCESS)));
}

// op_buffer.c: makes a buffer or an image, with the host memory in `from` if its flags ask for some.
Object *make_mem(const Step *step, Kinds kind);

#endif
