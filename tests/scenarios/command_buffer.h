// The calls of cl_khr_command_buffer 0.9.8 and its mutable dispatch 0.9.5. Distributions' headers have other revisions.
#ifndef COMMAND_BUFFER_H
#define COMMAND_BUFFER_H

typedef struct Commands *Commands;
typedef struct Launch *Launch;

typedef struct {
  cl_uint index;
  size_t size;
  const void *value;
} Setting;

typedef struct {
  Launch launch;
  cl_uint arguments, svm_arguments, infos, dimensions;
  const Setting *argument_list, *svm_list, *info_list;
  const size_t *offset, *global, *local;
} LaunchChange;

enum {
  BUFFER_FLAGS = 0x1293,
  BUFFER_STATE = 0x1297,
  BUFFER_COMMAND = 0x12A8,
  LAUNCH_GLOBAL_SIZE = 0x12A6,
  UPDATABLE_FIELDS = 0x12B1,
  BAD_BUFFER = -1138,
  BAD_SYNC_POINTS = -1139,
  BAD_LAUNCH = -1141,
};
enum { SIMULTANEOUS = 1, MUTABLE = 2, ARGUMENTS = 8 };
enum { RECORDING, EXECUTABLE, FINALIZED };

// The function of a name, for the `platform` that is in scope.
#define KHR(result, name, ...) \
  ((result(*)(__VA_ARGS__))clGetExtensionFunctionAddressForPlatform(platform, "cl" #name "KHR"))
#define RECORDS(name, ...) \
  KHR(cl_int, Command##name, Commands, void *, const cl_ulong *, __VA_ARGS__, cl_uint, const cl_uint *, cl_uint *, Launch *)
#define SIZES const size_t *

#define create_commands KHR(Commands, CreateCommandBuffer, cl_uint, cl_command_queue *, const cl_ulong *, cl_int *)
#define finalize_commands KHR(cl_int, FinalizeCommandBuffer, Commands)
#define release_commands KHR(cl_int, ReleaseCommandBuffer, Commands)
#define commands_info KHR(cl_int, GetCommandBufferInfo, Commands, cl_uint, size_t, void *, size_t *)
#define enqueue_commands \
  KHR(cl_int, EnqueueCommandBuffer, cl_uint, cl_command_queue *, Commands, cl_uint, const cl_event *, cl_event *)
#define record_launch RECORDS(NDRangeKernel, cl_kernel, cl_uint, SIZES, SIZES, SIZES)
#define record_copy RECORDS(CopyBuffer, cl_mem, cl_mem, size_t, size_t, size_t)
#define record_rectangle RECORDS(CopyBufferRect, cl_mem, cl_mem, SIZES, SIZES, SIZES, size_t, size_t, size_t, size_t)
#define record_fill RECORDS(FillBuffer, cl_mem, const void *, size_t, size_t, size_t)
#define record_image_fill RECORDS(FillImage, cl_mem, const void *, SIZES, SIZES)
#define record_image_copy RECORDS(CopyImage, cl_mem, cl_mem, SIZES, SIZES, SIZES)
#define record_to_image RECORDS(CopyBufferToImage, cl_mem, cl_mem, size_t, SIZES, SIZES)
#define record_from_image RECORDS(CopyImageToBuffer, cl_mem, cl_mem, SIZES, SIZES, size_t)
#define record_svm_copy RECORDS(SVMMemcpy, void *, const void *, size_t)
#define record_svm_fill RECORDS(SVMMemFill, void *, const void *, size_t, size_t)
#define update_launches KHR(cl_int, UpdateMutableCommands, Commands, cl_uint, const cl_uint *, const LaunchChange **)
#define launch_info KHR(cl_int, GetMutableCommandInfo, Launch, cl_uint, size_t, void *, size_t *)

// Ends a recorded command that has no synchronisation points and no handle.
#define UNNAMED 0, NULL, NULL, NULL

#endif
