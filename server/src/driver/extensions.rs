//! The functions of vendors' extensions.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::queries::{ACCELERATOR, DEVICE_ADDRESS, NVIDIA_BUFFERS, UNIFIED_MEMORY};
use telecl_proto::v1::Answers;

use super::api::extension;

type CreateNvidiaBuffer =
    Option<unsafe extern "C" fn(cl_context, cl_mem_flags, u64, usize, *mut c_void, *mut cl_int) -> cl_mem>;

macro_rules! functions {
    ($($field:ident: $type:ty = $name:literal of $extension:ident,)*) => {
        /// A device's functions. They are looked up only once, since launches use them.
        pub(super) struct Extensions {
            $(pub $field: $type,)*
        }

        impl Extensions {
            pub fn of(platform: cl_platform_id, device: &Answers) -> Self {
                Self {$(
                    $field: device.has_extension($extension)
                        // SAFETY: the field has the type that the extension gives this function.
                        .then(|| unsafe { extension(platform, $name) }.ok()).flatten(),
                )*}
            }
        }
    };
}

functions! {
    host_alloc: clHostMemAllocINTEL_t = c"clHostMemAllocINTEL" of UNIFIED_MEMORY,
    device_alloc: clDeviceMemAllocINTEL_t = c"clDeviceMemAllocINTEL" of UNIFIED_MEMORY,
    shared_alloc: clSharedMemAllocINTEL_t = c"clSharedMemAllocINTEL" of UNIFIED_MEMORY,
    free: clMemFreeINTEL_t = c"clMemFreeINTEL" of UNIFIED_MEMORY,
    set_pointer: clSetKernelArgMemPointerINTEL_t = c"clSetKernelArgMemPointerINTEL" of UNIFIED_MEMORY,
    copy: clEnqueueMemcpyINTEL_t = c"clEnqueueMemcpyINTEL" of UNIFIED_MEMORY,
    fill: clEnqueueMemFillINTEL_t = c"clEnqueueMemFillINTEL" of UNIFIED_MEMORY,
    set_address: clSetKernelArgDevicePointerEXT_t = c"clSetKernelArgDevicePointerEXT" of DEVICE_ADDRESS,
    create_nvidia_buffer: CreateNvidiaBuffer = c"clCreateBufferNV" of NVIDIA_BUFFERS,
    create_accelerator: clCreateAcceleratorINTEL_t = c"clCreateAcceleratorINTEL" of ACCELERATOR,
    release_accelerator: clReleaseAcceleratorINTEL_t = c"clReleaseAcceleratorINTEL" of ACCELERATOR,
}
