// An OpenCL driver that does nothing, against which TeleCL's own cost for a call can be measured.
//
// It has one GPU with buffers, but no images or SVM. Every command is complete as soon as it is enqueued, and moves
// no byte, so a read gives no meaningful result. A build only notes each `kernel void NAME(...)` of the source, whose
// parameters must be pointers or have built-in types.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Nearly every function here ignores most of what it is given.
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { MOST_KERNELS = 32, MOST_PARAMETERS = 32, LONGEST_WORD = 64 };

static const cl_icd_dispatch dispatch;

// The loader finds a driver's functions through the first field of each object.
struct object {
  const cl_icd_dispatch *dispatch;
};

struct _cl_mem {
  struct object object;
  size_t size;
  char *host, *mapped;
};

struct parameter {
  cl_kernel_arg_address_qualifier space;
  char type[LONGEST_WORD + 1], name[LONGEST_WORD];
};

struct function {
  char name[LONGEST_WORD];
  cl_uint count;
  struct parameter parameters[MOST_PARAMETERS];
};

struct _cl_program {
  struct object object;
  char *source;
  cl_uint count;
  struct function functions[MOST_KERNELS];
};

struct _cl_kernel {
  struct object object;
  struct function function;
};

// Objects of these kinds have no state, so one of each serves for all.
static struct object platform = {&dispatch}, device = {&dispatch}, context = {&dispatch}, queue = {&dispatch},
                     event = {&dispatch};

static cl_int answer(const void *value, size_t length, size_t room, void *out, size_t *size) {
  if (out && room < length) return CL_INVALID_VALUE;
  if (out) memcpy(out, value, length);
  if (size) *size = length;
  return CL_SUCCESS;
}

// The last parameters of a query, and the ways to answer it.
#define QUERY cl_uint name, size_t room, void *out, size_t *size
#define TEXT(text) return answer(text, strlen(text) + 1, room, out, size)
#define VALUES(type, ...) return answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, out, size)

// The last parameters of a command.
#define EVENTS cl_uint waits, const cl_event *wait_list, cl_event *done

static void *made(void *object, cl_int *code) {
  if (code) *code = object ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
  if (object) ((struct object *)object)->dispatch = &dispatch;
  return object;
}

static cl_int complete(cl_event *done) {
  if (done) *done = (cl_event)&event;
  return CL_SUCCESS;
}

static cl_int get_platforms(cl_uint room, cl_platform_id *out, cl_uint *count) {
  if (out && room) *out = (cl_platform_id)&platform;
  if (count) *count = 1;
  return CL_SUCCESS;
}

static cl_int get_devices(cl_platform_id of, cl_device_type type, cl_uint room, cl_device_id *out, cl_uint *count) {
  if (!(type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT))) return CL_DEVICE_NOT_FOUND;
  if (out && room) *out = (cl_device_id)&device;
  if (count) *count = 1;
  return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id of, QUERY) {
  switch (name) {
    case CL_PLATFORM_PROFILE: TEXT("FULL_PROFILE");
    case CL_PLATFORM_VERSION: TEXT("OpenCL 3.0 Empty");
    case CL_PLATFORM_NAME:
    case CL_PLATFORM_VENDOR:
    case CL_PLATFORM_ICD_SUFFIX_KHR: TEXT("Empty");
    case CL_PLATFORM_EXTENSIONS: TEXT("cl_khr_icd");
    default: return CL_INVALID_VALUE;
  }
}

static cl_int device_info(cl_device_id of, QUERY) {
  switch (name) {
    case CL_DEVICE_TYPE: VALUES(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_PLATFORM: VALUES(void *, &platform);
    case CL_DEVICE_NAME:
    case CL_DEVICE_VENDOR: TEXT("Empty");
    case CL_DEVICE_PROFILE: TEXT("FULL_PROFILE");
    case CL_DEVICE_VERSION: TEXT("OpenCL 3.0 Empty");
    case CL_DEVICE_OPENCL_C_VERSION: TEXT("OpenCL C 1.2 Empty");
    case CL_DRIVER_VERSION: TEXT("1.0");
    case CL_DEVICE_EXTENSIONS: TEXT("");
    case CL_DEVICE_AVAILABLE:
    case CL_DEVICE_COMPILER_AVAILABLE:
    case CL_DEVICE_ENDIAN_LITTLE: VALUES(cl_bool, CL_TRUE);
    case CL_DEVICE_IMAGE_SUPPORT:
    case CL_DEVICE_HOST_UNIFIED_MEMORY: VALUES(cl_bool, CL_FALSE);
    case CL_DEVICE_SVM_CAPABILITIES: VALUES(cl_bitfield, 0);
    case CL_DEVICE_QUEUE_ON_HOST_PROPERTIES:
      VALUES(cl_bitfield, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE);
    case CL_DEVICE_ADDRESS_BITS: VALUES(cl_uint, 64);
    case CL_DEVICE_MAX_COMPUTE_UNITS: VALUES(cl_uint, 1);
    case CL_DEVICE_MAX_CONSTANT_ARGS: VALUES(cl_uint, MOST_PARAMETERS);
    case CL_DEVICE_MEM_BASE_ADDR_ALIGN: VALUES(cl_uint, 1024);
    case CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS: VALUES(cl_uint, 3);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES: VALUES(size_t, 1024, 1024, 1024);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
    case CL_DEVICE_MAX_PARAMETER_SIZE: VALUES(size_t, 1024);
    case CL_DEVICE_LOCAL_MEM_SIZE:
    case CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE: VALUES(cl_ulong, 64 << 10);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: VALUES(cl_ulong, (cl_ulong)16 << 30);
    default: return CL_INVALID_VALUE;
  }
}

static cl_context new_context(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                              void (*notify)(const char *, const void *, size_t, void *), void *data,
                              cl_int *code) {
  return made(&context, code);
}

static cl_command_queue new_queue(cl_context in, cl_device_id on, cl_command_queue_properties flags, cl_int *code) {
  return made(&queue, code);
}

static cl_command_queue new_queue_with(cl_context in, cl_device_id on, const cl_queue_properties *properties,
                                       cl_int *code) {
  return made(&queue, code);
}

static cl_int queue_info(cl_command_queue of, QUERY) {
  if (name == CL_QUEUE_PROPERTIES) VALUES(cl_command_queue_properties, 0);
  return CL_INVALID_VALUE;
}

static cl_mem new_buffer(cl_context in, cl_mem_flags flags, size_t size, void *host, cl_int *code) {
  cl_mem buffer = malloc(sizeof *buffer);
  if (buffer) *buffer = (struct _cl_mem){.size = size, .host = flags & CL_MEM_USE_HOST_PTR ? host : NULL};
  return made(buffer, code);
}

static cl_int buffer_info(cl_mem buffer, QUERY) {
  if (name == CL_MEM_SIZE) VALUES(size_t, buffer->size);
  return CL_INVALID_VALUE;
}

static cl_int release_buffer(cl_mem buffer) {
  free(buffer->mapped);
  free(buffer);
  return CL_SUCCESS;
}

static cl_program new_program(cl_context in, cl_uint count, const char **texts, const size_t *lengths,
                              cl_int *code) {
  cl_program program = calloc(1, sizeof *program);
  size_t size;
  FILE *source = program ? open_memstream(&program->source, &size) : NULL;
  if (!source) {
    free(program);
    return made(NULL, code);
  }
  for (cl_uint index = 0; index < count; index++)
    fwrite(texts[index], 1, lengths && lengths[index] ? lengths[index] : strlen(texts[index]), source);
  fclose(source);
  return made(program, code);
}

// A program's binary is its source.
static cl_program load_program(cl_context in, cl_uint count, const cl_device_id *devices, const size_t *lengths,
                               const unsigned char **binaries, cl_int *statuses, cl_int *code) {
  if (statuses) *statuses = CL_SUCCESS;
  return new_program(in, 1, (const char **)binaries, lengths, code);
}

// Takes the next name, or else the next character that is not a space. At the end it gives an empty word.
static const char *next_word(const char **text, char word[LONGEST_WORD]) {
  while (isspace((unsigned char)**text)) ++*text;
  int length = 0;
  while (isalnum((unsigned char)(*text)[length]) || (*text)[length] == '_') length++;
  if (!length && **text) length = 1;
  snprintf(word, LONGEST_WORD, "%.*s", length, *text);
  *text += length;
  return strncmp(word, "__", 2) ? word : word + 2;
}

// Reads up to the comma or the bracket that ends a parameter, and says whether another follows.
static int read_parameter(const char **text, struct parameter *parameter) {
  *parameter = (struct parameter){.space = CL_KERNEL_ARG_ADDRESS_PRIVATE};
  for (char buffer[LONGEST_WORD];;) {
    const char *word = next_word(text, buffer);
    if (!*word || *word == ')' || *word == ',') return *word == ',';
    if (!strcmp(word, "global")) parameter->space = CL_KERNEL_ARG_ADDRESS_GLOBAL;
    else if (!strcmp(word, "constant")) parameter->space = CL_KERNEL_ARG_ADDRESS_CONSTANT;
    else if (!strcmp(word, "local")) parameter->space = CL_KERNEL_ARG_ADDRESS_LOCAL;
    else if (!strcmp(word, "const") || !strcmp(word, "restrict")) continue;
    else if (*word != '*') strcpy(*parameter->type ? parameter->name : parameter->type, word);
    else if (!strchr(parameter->type, '*')) strcat(parameter->type, "*");
  }
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
  const char *text = program->source;
  char word[LONGEST_WORD];
  for (program->count = 0; *text;) {
    if (strcmp(next_word(&text, word), "kernel") || strcmp(next_word(&text, word), "void")) continue;
    if (program->count == MOST_KERNELS) return CL_BUILD_PROGRAM_FAILURE;
    struct function *function = &program->functions[program->count++];
    next_word(&text, function->name);
    function->count = 0;
    for (int has_more = *next_word(&text, word) == '('; has_more;) {
      if (function->count == MOST_PARAMETERS) return CL_BUILD_PROGRAM_FAILURE;
      has_more = read_parameter(&text, &function->parameters[function->count]);
      if (*function->parameters[function->count].name) function->count++;
    }
  }
  if (notify) notify(program, data);
  return CL_SUCCESS;
}

static cl_int program_info(cl_program program, QUERY) {
  char names[MOST_KERNELS * LONGEST_WORD + 1] = "";
  switch (name) {
    case CL_PROGRAM_NUM_DEVICES: VALUES(cl_uint, 1);
    case CL_PROGRAM_DEVICES: VALUES(void *, &device);
    case CL_PROGRAM_NUM_KERNELS: VALUES(size_t, program->count);
    case CL_PROGRAM_BINARY_SIZES: VALUES(size_t, strlen(program->source));
    case CL_PROGRAM_BINARIES:
      if (out && *(void **)out) memcpy(*(void **)out, program->source, strlen(program->source));
      return answer(NULL, sizeof(void *), room, NULL, size);
    case CL_PROGRAM_KERNEL_NAMES:
      for (cl_uint index = 0; index < program->count; index++)
        strcat(strcat(names, index ? ";" : ""), program->functions[index].name);
      TEXT(names);
    default: return CL_INVALID_VALUE;
  }
}

static cl_int build_info(cl_program program, cl_device_id on, QUERY) {
  switch (name) {
    case CL_PROGRAM_BUILD_STATUS: VALUES(cl_build_status, CL_BUILD_SUCCESS);
    case CL_PROGRAM_BUILD_LOG: TEXT("");
    case CL_PROGRAM_BINARY_TYPE: VALUES(cl_program_binary_type, CL_PROGRAM_BINARY_TYPE_EXECUTABLE);
    default: return CL_INVALID_VALUE;
  }
}

static cl_int release_program(cl_program program) {
  free(program->source);
  free(program);
  return CL_SUCCESS;
}

static cl_kernel new_kernel(cl_program program, const char *name, cl_int *code) {
  for (cl_uint index = 0; index < program->count; index++) {
    if (strcmp(name, program->functions[index].name)) continue;
    cl_kernel kernel = malloc(sizeof *kernel);
    if (kernel) kernel->function = program->functions[index];
    return made(kernel, code);
  }
  if (code) *code = CL_INVALID_KERNEL_NAME;
  return NULL;
}

static cl_int new_kernels(cl_program program, cl_uint room, cl_kernel *out, cl_uint *count) {
  cl_int code = out && room < program->count ? CL_INVALID_VALUE : CL_SUCCESS;
  for (cl_uint index = 0; out && !code && index < program->count; index++)
    out[index] = new_kernel(program, program->functions[index].name, &code);
  if (count) *count = program->count;
  return code;
}

static cl_int kernel_info(cl_kernel kernel, QUERY) {
  switch (name) {
    case CL_KERNEL_FUNCTION_NAME: TEXT(kernel->function.name);
    case CL_KERNEL_NUM_ARGS: VALUES(cl_uint, kernel->function.count);
    case CL_KERNEL_ATTRIBUTES: TEXT("");
    default: return CL_INVALID_VALUE;
  }
}

static cl_int argument_info(cl_kernel kernel, cl_uint index, QUERY) {
  if (index >= kernel->function.count) return CL_INVALID_ARG_INDEX;
  const struct parameter *parameter = &kernel->function.parameters[index];
  switch (name) {
    case CL_KERNEL_ARG_ADDRESS_QUALIFIER: VALUES(cl_uint, parameter->space);
    case CL_KERNEL_ARG_ACCESS_QUALIFIER: VALUES(cl_uint, CL_KERNEL_ARG_ACCESS_NONE);
    case CL_KERNEL_ARG_TYPE_QUALIFIER: VALUES(cl_bitfield, CL_KERNEL_ARG_TYPE_NONE);
    case CL_KERNEL_ARG_TYPE_NAME: TEXT(parameter->type);
    case CL_KERNEL_ARG_NAME: TEXT(parameter->name);
    default: return CL_INVALID_VALUE;
  }
}

static cl_int work_group_info(cl_kernel kernel, cl_device_id on, QUERY) {
  switch (name) {
    case CL_KERNEL_WORK_GROUP_SIZE: VALUES(size_t, 1024);
    case CL_KERNEL_COMPILE_WORK_GROUP_SIZE: VALUES(size_t, 0, 0, 0);
    case CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE: VALUES(size_t, 32);
    case CL_KERNEL_LOCAL_MEM_SIZE:
    case CL_KERNEL_PRIVATE_MEM_SIZE: VALUES(cl_ulong, 0);
    default: return CL_INVALID_VALUE;
  }
}

static cl_int release_kernel(cl_kernel kernel) {
  free(kernel);
  return CL_SUCCESS;
}

static cl_int event_info(cl_event of, QUERY) {
  if (name == CL_EVENT_COMMAND_EXECUTION_STATUS) VALUES(cl_int, CL_COMPLETE);
  return CL_INVALID_VALUE;
}

static cl_int profiling_info(cl_event of, QUERY) { VALUES(cl_ulong, 0); }

static cl_int call_back(cl_event of, cl_int status, void (*callback)(cl_event, cl_int, void *), void *data) {
  callback(of, status, data);
  return CL_SUCCESS;
}

static cl_int keep_context(cl_context which) { return CL_SUCCESS; }
static cl_int keep_queue(cl_command_queue which) { return CL_SUCCESS; }
static cl_int keep_event(cl_event which) { return CL_SUCCESS; }
static cl_int wait_for(cl_uint count, const cl_event *events) { return CL_SUCCESS; }
static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) { return CL_SUCCESS; }
static cl_int mark(cl_command_queue on, EVENTS) { return complete(done); }

static cl_int launch(cl_command_queue on, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                     const size_t *global, const size_t *local, EVENTS) {
  return complete(done);
}

static cl_int read_buffer(cl_command_queue on, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                          void *host, EVENTS) {
  return complete(done);
}

static cl_int write_buffer(cl_command_queue on, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                           const void *host, EVENTS) {
  return complete(done);
}

static cl_int copy_buffer(cl_command_queue on, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                          size_t size, EVENTS) {
  return complete(done);
}

static cl_int fill_buffer(cl_command_queue on, cl_mem buffer, const void *pattern, size_t length, size_t offset,
                          size_t size, EVENTS) {
  return complete(done);
}

static void *map(cl_command_queue on, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t offset,
                 size_t size, EVENTS, cl_int *code) {
  if (!buffer->host) buffer->host = buffer->mapped = calloc(1, buffer->size);
  const cl_int result = buffer->host ? complete(done) : CL_MAP_FAILURE;
  if (code) *code = result;
  return buffer->host ? buffer->host + offset : NULL;
}

static cl_int unmap(cl_command_queue on, cl_mem buffer, void *mapped, EVENTS) { return complete(done); }

// The loader finds everything else through this one export.
void *clGetExtensionFunctionAddress(const char *name) {
  if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return (void *)get_platforms;
  return strcmp(name, "clGetPlatformInfo") ? NULL : (void *)platform_info;
}

static void *find_extension(cl_platform_id of, const char *name) { return NULL; }

// The loader does not check for a missing function, so a call that is not listed here crashes.
static const cl_icd_dispatch dispatch = {
    .clGetPlatformIDs = get_platforms,
    .clGetPlatformInfo = platform_info,
    .clGetExtensionFunctionAddressForPlatform = find_extension,
    .clGetDeviceIDs = get_devices,
    .clGetDeviceInfo = device_info,
    .clCreateContext = new_context,
    .clRetainContext = keep_context,
    .clReleaseContext = keep_context,
    .clCreateCommandQueue = new_queue,
    .clCreateCommandQueueWithProperties = new_queue_with,
    .clGetCommandQueueInfo = queue_info,
    .clRetainCommandQueue = keep_queue,
    .clReleaseCommandQueue = keep_queue,
    .clFlush = keep_queue,
    .clFinish = keep_queue,
    .clCreateBuffer = new_buffer,
    .clGetMemObjectInfo = buffer_info,
    .clReleaseMemObject = release_buffer,
    .clCreateProgramWithSource = new_program,
    .clCreateProgramWithBinary = load_program,
    .clBuildProgram = build,
    .clGetProgramInfo = program_info,
    .clGetProgramBuildInfo = build_info,
    .clReleaseProgram = release_program,
    .clCreateKernel = new_kernel,
    .clCreateKernelsInProgram = new_kernels,
    .clGetKernelInfo = kernel_info,
    .clGetKernelArgInfo = argument_info,
    .clGetKernelWorkGroupInfo = work_group_info,
    .clSetKernelArg = set_argument,
    .clReleaseKernel = release_kernel,
    .clGetEventInfo = event_info,
    .clGetEventProfilingInfo = profiling_info,
    .clSetEventCallback = call_back,
    .clWaitForEvents = wait_for,
    .clRetainEvent = keep_event,
    .clReleaseEvent = keep_event,
    .clEnqueueMarkerWithWaitList = mark,
    .clEnqueueBarrierWithWaitList = mark,
    .clEnqueueNDRangeKernel = launch,
    .clEnqueueReadBuffer = read_buffer,
    .clEnqueueWriteBuffer = write_buffer,
    .clEnqueueCopyBuffer = copy_buffer,
    .clEnqueueFillBuffer = fill_buffer,
    .clEnqueueMapBuffer = map,
    .clEnqueueUnmapMemObject = unmap,
};
