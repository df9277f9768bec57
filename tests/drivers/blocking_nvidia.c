// The same as `blocking.c`, for a worker that takes it for NVIDIA's driver.
#define AS_NVIDIA
#include "blocking.c"
