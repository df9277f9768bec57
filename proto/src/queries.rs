//! The info queries that the server asks the driver and whose answers the client passes on, and the list of
//! extensions that TeleCL forwards. A new query or extension is one row here.

use opencl_sys::*;

/// `CL_PLATFORM_PROFILE` to `CL_PLATFORM_EXTENSIONS_WITH_VERSION`.
pub fn platform() -> impl Iterator<Item = u32> {
    CL_PLATFORM_PROFILE..=CL_PLATFORM_EXTENSIONS_WITH_VERSION
}

/// All core device queries, among whose numbers are those of the Khronos extensions, and the queries of forwarded
/// extensions. A client ignores the answers that are handles, since it has its own.
pub fn device() -> impl Iterator<Item = u32> {
    let of_extensions =
        EXTENSIONS.iter().chain(LATER_EXTENSIONS).flat_map(|(_, queries)| queries.iter().copied());
    (CL_DEVICE_TYPE..=CL_DEVICE_KERNEL_CLOCK_CAPABILITIES_KHR)
        .filter(|name| {
            ![CL_DEVICE_PLATFORM, CL_DEVICE_PARENT_DEVICE, CL_DEVICE_REFERENCE_COUNT].contains(name)
        })
        .chain(of_extensions)
}

/// Device queries whose answers are arrays of pointers to strings. They travel as the strings
/// themselves, each with its NUL.
pub const STRING_LISTS: [u32; 2] =
    [CL_DEVICE_SPIRV_EXTENDED_INSTRUCTION_SETS_KHR, CL_DEVICE_SPIRV_EXTENSIONS_KHR];

/// The context property of `cl_intel_driver_diagnostics`.
pub const CONTEXT_SHOW_DIAGNOSTICS_INTEL: i64 = 0x4106;

pub const ACCELERATOR: &str = "cl_intel_accelerator";
pub const DEVICE_ADDRESS: &str = "cl_ext_buffer_device_address";
pub const FORCED_HOST_MEMORY: &str = "cl_intel_mem_force_host_memory";
pub const NVIDIA_BUFFERS: &str = "cl_nv_create_buffer";
pub const QUEUE_FAMILIES: &str = "cl_intel_command_queue_families";
pub const SEMAPHORES: &str = "cl_khr_semaphore";
pub const MIPMAPS: [&str; 2] = ["cl_khr_mipmap_image", "cl_khr_mipmap_image_writes"];
pub const UNIFIED_MEMORY: &str = "cl_intel_unified_shared_memory";

pub const UNIFIED_MEMORY_CAPABILITIES: [u32; 5] = [
    CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL,
    CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL,
    CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL,
    CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL,
    CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL,
];

pub const QUEUE: [u32; 2] = [CL_QUEUE_PROPERTIES, CL_QUEUE_SIZE];

pub const IMAGE: [u32; 9] = [
    CL_IMAGE_ELEMENT_SIZE,
    CL_IMAGE_ROW_PITCH,
    CL_IMAGE_SLICE_PITCH,
    CL_IMAGE_WIDTH,
    CL_IMAGE_HEIGHT,
    CL_IMAGE_DEPTH,
    CL_IMAGE_ARRAY_SIZE,
    CL_IMAGE_NUM_MIP_LEVELS,
    CL_IMAGE_NUM_SAMPLES,
];

pub const PROGRAM: [u32; 4] = [
    CL_PROGRAM_NUM_KERNELS,
    CL_PROGRAM_KERNEL_NAMES,
    CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT,
    CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT,
];

pub const BUILD: [u32; 4] = [
    CL_PROGRAM_BUILD_STATUS,
    CL_PROGRAM_BUILD_LOG,
    CL_PROGRAM_BINARY_TYPE,
    CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE,
];

/// The OpenCL version that added a query of `PROGRAM` or `BUILD`, if that came after 1.2.
pub fn first_version(name: u32) -> (u32, u32) {
    match name {
        CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => (2, 0),
        CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => (2, 2),
        _ => (1, 0),
    }
}

pub const KERNEL: [u32; 3] = [CL_KERNEL_FUNCTION_NAME, CL_KERNEL_NUM_ARGS, CL_KERNEL_ATTRIBUTES];

pub const ARGUMENT: [u32; 5] = [
    CL_KERNEL_ARG_ADDRESS_QUALIFIER,
    CL_KERNEL_ARG_ACCESS_QUALIFIER,
    CL_KERNEL_ARG_TYPE_NAME,
    CL_KERNEL_ARG_TYPE_QUALIFIER,
    CL_KERNEL_ARG_NAME,
];

/// The common work-group queries, whose answers come with a build. Any other is asked when a program first wants it.
pub const WORK_GROUP: [u32; 5] = [
    CL_KERNEL_WORK_GROUP_SIZE,
    CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
    CL_KERNEL_LOCAL_MEM_SIZE,
    CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE,
    CL_KERNEL_PRIVATE_MEM_SIZE,
];

/// Whether TeleCL may advertise this extension where the driver has it.
pub fn is_forwarded(extension: &str) -> bool {
    EXTENSIONS.iter().any(|(name, _)| *name == extension)
        || LANGUAGE.split_whitespace().any(|name| name == extension)
        || needs_later_server(extension)
}

/// Whether a server of release 0.1.0 cannot forward it.
pub fn needs_later_server(extension: &str) -> bool {
    LATER_EXTENSIONS.iter().any(|(name, _)| *name == extension)
}

/// The extensions that `needs_later_server`, each with the device queries that it adds.
const LATER_EXTENSIONS: &[(&str, &[u32])] = &[
    (ACCELERATOR, &[]),
    ("cl_intel_motion_estimation", &[]),
    ("cl_intel_advanced_motion_estimation", &[CL_DEVICE_ME_VERSION_INTEL]),
    ("cl_intel_device_side_avc_motion_estimation", &[0x410B, 0x410C, 0x410D]),
    ("cl_intel_spirv_device_side_avc_motion_estimation", &[]),
    (MIPMAPS[0], &[]),
    (MIPMAPS[1], &[]),
    (FORCED_HOST_MEMORY, &[]),
    (NVIDIA_BUFFERS, &[]),
    (QUEUE_FAMILIES, &[CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL]),
];

/// Extensions with a part in the host API, each with the device queries that it adds.
const EXTENSIONS: &[(&str, &[u32])] = &[
    ("cl_khr_icd", &[]),
    ("cl_khr_create_command_queue", &[]),
    ("cl_khr_priority_hints", &[]),
    ("cl_khr_throttle_hints", &[]),
    ("cl_khr_il_program", &[]),
    ("cl_khr_subgroups", &[]),
    ("cl_khr_suggested_local_work_size", &[]),
    ("cl_khr_depth_images", &[]),
    ("cl_khr_image2d_from_buffer", &[]),
    ("cl_khr_device_uuid", &[]),
    (SEMAPHORES, &[]),
    ("cl_khr_extended_versioning", &[]),
    ("cl_khr_pci_bus_info", &[CL_DEVICE_PCI_BUS_INFO_KHR]),
    ("cl_khr_spir", &[0x40E0]),
    ("cl_khr_spirv_queries", &[STRING_LISTS[0], STRING_LISTS[1], CL_DEVICE_SPIRV_CAPABILITIES_KHR]),
    ("cl_khr_subgroup_named_barrier", &[CL_DEVICE_MAX_NAMED_BARRIER_COUNT_KHR]),
    (DEVICE_ADDRESS, &[]),
    (UNIFIED_MEMORY, &UNIFIED_MEMORY_CAPABILITIES),
    ("cl_arm_core_id", &[CL_DEVICE_COMPUTE_UNITS_BITFIELD_ARM]),
    ("cl_ext_cxx_for_opencl", &[0x4230]),
    ("cl_ext_float_atomics", &[0x4231, 0x4232, 0x4233]),
    ("cl_intel_required_subgroup_size", &[0x4108]),
    ("cl_intel_device_partition_by_names", &[]),
    ("cl_intel_driver_diagnostics", &[]),
    ("cl_intel_packed_yuv", &[]),
    ("cl_intel_device_attribute_query", &[0x4250, 0x4251, 0x4252, 0x4253, 0x4254, 0x4255, 0x4256]),
    (
        "cl_nv_device_attribute_query",
        &[0x4000, 0x4001, 0x4002, 0x4003, 0x4004, 0x4005, 0x4006, 0x4007, 0x4008, 0x4009, 0x400A],
    ),
    (
        "cl_amd_device_attribute_query",
        &[
            0x4030, 0x4031, 0x4033, 0x4034, 0x4036, 0x4037, 0x4038, 0x4039, 0x4040, 0x4041, 0x4042, 0x4043,
            0x4044, 0x4045, 0x4046, 0x4047, 0x4048, 0x4049, 0x404A, 0x404B, 0x404C,
        ],
    ),
];

/// Extensions that change only the kernel language or the compiler's options.
const LANGUAGE: &str = "
    cl_khr_3d_image_writes cl_khr_async_work_group_copy_fence cl_khr_byte_addressable_store
    cl_khr_device_enqueue_local_arg_types cl_khr_expect_assume cl_khr_extended_async_copies
    cl_khr_extended_bit_ops cl_khr_fp16 cl_khr_fp64 cl_khr_global_int32_base_atomics
    cl_khr_global_int32_extended_atomics cl_khr_int64_base_atomics cl_khr_int64_extended_atomics
    cl_khr_integer_dot_product cl_khr_kernel_clock cl_khr_local_int32_base_atomics
    cl_khr_local_int32_extended_atomics cl_khr_select_fprounding_mode cl_khr_spirv_extended_debug_info
    cl_khr_spirv_linkonce_odr cl_khr_spirv_no_integer_wrap_decoration cl_khr_srgb_image_writes
    cl_khr_subgroup_ballot cl_khr_subgroup_clustered_reduce cl_khr_subgroup_extended_types
    cl_khr_subgroup_non_uniform_arithmetic cl_khr_subgroup_non_uniform_vote cl_khr_subgroup_rotate
    cl_khr_subgroup_shuffle cl_khr_subgroup_shuffle_relative cl_khr_work_group_uniform_arithmetic
    cles_khr_int64
    cl_amd_fp64 cl_amd_media_ops cl_amd_media_ops2 cl_amd_popcnt cl_amd_printf cl_amd_vec3
    cl_arm_integer_dot_product_accumulate_int16 cl_arm_integer_dot_product_accumulate_int8
    cl_arm_integer_dot_product_accumulate_saturate_int8 cl_arm_integer_dot_product_int8
    cl_arm_matrix_multiply cl_arm_thread_limit_hint
    cl_img_bitwise_ops cl_img_matrix_multiply cl_img_swap_ops
    cl_intel_bfloat16 cl_intel_bfloat16_conversions cl_intel_devicelib_assert cl_intel_dot_accumulate
    cl_intel_global_float_atomics cl_intel_media_block_io
    cl_intel_sigmoid cl_intel_spirv_media_block_io cl_intel_spirv_subgroups cl_intel_split_work_group_barrier
    cl_intel_subgroup_2d_block_io cl_intel_subgroup_buffer_prefetch cl_intel_subgroup_extended_block_read
    cl_intel_subgroup_local_block_io cl_intel_subgroup_matrix_multiply_accumulate
    cl_intel_subgroup_matrix_multiply_accumulate_tf32 cl_intel_subgroup_split_matrix_multiply_accumulate
    cl_intel_subgroups cl_intel_subgroups_char cl_intel_subgroups_long cl_intel_subgroups_short
    cl_intel_vec_len_hint
    cl_nv_compiler_options cl_nv_copy_opts cl_nv_pragma_unroll
";
