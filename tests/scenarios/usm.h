// Every kind of memory that is named by its address, behind one set of calls.
#ifndef USM_H
#define USM_H

#include "scenario.h"

#ifndef CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT
#define CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT 0x5000
#define CL_MEM_DEVICE_ADDRESS_EXT 0x5001
#define CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT 0x5002
#endif

// A function of cl_intel_unified_shared_memory.
#define USM(name) ((cl##name##INTEL_fn)clGetExtensionFunctionAddressForPlatform(platform, "cl" #name "INTEL"))

enum kind { COARSE, FINE, HOST, SHARED, DEVICE };

bool has_fine_svm(void);
bool has_usm(void);
void *allocate(enum kind kind, size_t size);
void release(enum kind kind, void *memory);
void point(cl_kernel kernel, cl_uint index, enum kind kind, const void *pointer);
cl_int copy(enum kind kind, cl_command_queue on, cl_bool blocking, void *to, const void *from, size_t size);
cl_int fill(enum kind kind, cl_command_queue on, void *to, unsigned char byte, size_t size);

#endif
