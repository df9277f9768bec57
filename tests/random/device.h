// What the device under test offers, and what is left out on its driver.
#ifndef DEVICE_H
#define DEVICE_H

#include "program.h"

// Leaves out an operation, or with none any step, where it and its objects have all of these flags between
// them.
typedef struct {
  const Operation *operation;
  Flags flags;
} Exclusion;

typedef struct {
  // The platform's vendor and the driver's version, which TeleCL passes on unchanged.
  char driver[512];
  // The flags and liberties that no program may use.
  Flags without;
  Exclusion exclusions[64];
  size_t exclusion_count;
  size_t sub_buffer_alignment;
  // Whether it has cl_khr_command_buffer at the revision that TeleCL offers.
  bool has_command_buffers;
  // How many devices the context has. They must be alike, since only the first is asked what it offers.
  cl_uint count;
} Device;

extern Device device;

static inline bool allows(Flags liberty) { return !(device.without & liberty); }

// Takes a flag, a liberty, an operation, or a combination, as in `map+IMAGE_3D+BLOCKING`.
void leave_out(const char *name);
bool is_left_out(const Step *step);
// Asks the driver. With `ignores_table`, only what the device does not advertise is left out.
void describe_device(cl_platform_id platform, cl_device_id id, bool ignores_table);

#endif
