// Prints `CPU` or `GPU`, and then the name and the driver of the device that the benchmark measures.
#include "device.h"

int main(void) {
  char name[1024], driver[1024];
  cl_device_type type;
  open_device();
  OK(clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, NULL));
  OK(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL));
  OK(clGetDeviceInfo(device, CL_DRIVER_VERSION, sizeof driver, driver, NULL));
  printf("%s %s, driver %s\n", type & CL_DEVICE_TYPE_CPU ? "CPU" : "GPU", name, driver);
  return 0;
}
