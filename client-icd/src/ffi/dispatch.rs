//! The dispatch table, and the functions that are found by name.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::{CL_SUCCESS, cl_int, cl_platform_id, cl_uint};

use super::pointers::{Out, OutArray, Text};
use super::{
    accelerator, buffer, command_buffer, context, event, image, kernel, mutable_dispatch, platform, program,
    queue, semaphore, svm, unsupported, usm,
};
use crate::objects::handle::DISPATCH;

/// A loader calls a slot without checking that the table has it. A newer loader may know more slots than this
/// library does, so the table ends with spare ones that refuse.
#[repr(C)]
struct Table {
    known: cl_icd_dispatch,
    spare: [usize; 64],
}

/// The name and the function of each slot that does not refuse.
static FILLED: OnceLock<Vec<(&str, usize)>> = OnceLock::new();

/// TeleCL's own loader, in `loader/`, asks for a slot's function by its name after this.
const SLOT_PREFIX: &[u8] = b"telecl:";

/// Fills each slot with the function of its name, or with the one after `=`.
macro_rules! fill {
    ($table:expr; $($module:ident: $($slot:ident $(= $function:ident)?)*;)*) => {
        $($(fill!(@one $table, $module, $slot, $($function)? $slot);)*)*
        let filled = [$($((stringify!($slot), $table.$slot.map_or(0, |function| function as usize)),)*)*];
        FILLED.get_or_init(|| filled.into());
    };
    (@one $table:expr, $module:ident, $slot:ident, $function:ident $($ignored:ident)?) => {
        $table.$slot = Some($module::$function)
    };
}

/// Makes the table, before any handle needs it.
fn install() {
    DISPATCH.get_or_init(|| {
        let refusals = [unsupported::refuse as *const () as usize; size_of::<Table>() / size_of::<usize>()];
        // SAFETY: every field is a function pointer or a number of that size.
        let table = Box::leak(Box::new(unsafe { std::mem::transmute::<[usize; _], Table>(refusals) }));
        fill! { table.known;
            self: clGetPlatformIDs clGetExtensionFunctionAddress clGetExtensionFunctionAddressForPlatform;
            platform: clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clCreateSubDevices
                clRetainDevice clReleaseDevice clGetDeviceAndHostTimer clGetHostTimer clUnloadCompiler
                clUnloadPlatformCompiler;
            context: clCreateContext clCreateContextFromType clRetainContext clReleaseContext clGetContextInfo
                clSetContextDestructorCallback;
            queue: clCreateCommandQueue clCreateCommandQueueWithProperties clRetainCommandQueue
                clReleaseCommandQueue clGetCommandQueueInfo clSetCommandQueueProperty
                clSetDefaultDeviceCommandQueue clFlush clFinish clEnqueueMarker clEnqueueBarrier
                clEnqueueWaitForEvents clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList;
            buffer: clCreateBuffer clCreateBufferWithProperties clCreateSubBuffer clCreatePipe clGetPipeInfo
                clRetainMemObject clReleaseMemObject clGetMemObjectInfo clSetMemObjectDestructorCallback
                clEnqueueReadBuffer clEnqueueWriteBuffer clEnqueueCopyBuffer clEnqueueFillBuffer
                clEnqueueReadBufferRect clEnqueueWriteBufferRect clEnqueueCopyBufferRect clEnqueueMapBuffer
                clEnqueueUnmapMemObject clEnqueueMigrateMemObjects;
            image: clCreateImage clCreateImageWithProperties clCreateImage2D clCreateImage3D clGetImageInfo
                clGetSupportedImageFormats clEnqueueReadImage clEnqueueWriteImage clEnqueueCopyImage
                clEnqueueFillImage clEnqueueCopyImageToBuffer clEnqueueCopyBufferToImage clEnqueueMapImage
                clCreateSampler clCreateSamplerWithProperties clRetainSampler clReleaseSampler clGetSamplerInfo;
            svm: clSVMAlloc clSVMFree clEnqueueSVMFree clEnqueueSVMMemcpy clEnqueueSVMMemFill clEnqueueSVMMap
                clEnqueueSVMUnmap clEnqueueSVMMigrateMem;
            program: clCreateProgramWithSource clCreateProgramWithIL clCreateProgramWithBinary
                clCreateProgramWithBuiltInKernels clRetainProgram clReleaseProgram clBuildProgram
                clCompileProgram clLinkProgram clGetProgramInfo clGetProgramBuildInfo
                clSetProgramSpecializationConstant clSetProgramReleaseCallback;
            kernel: clCreateKernel clCreateKernelsInProgram clCloneKernel clRetainKernel clReleaseKernel
                clSetKernelArg clSetKernelArgSVMPointer clSetKernelExecInfo clGetKernelInfo clGetKernelArgInfo
                clGetKernelWorkGroupInfo clGetKernelSubGroupInfo
                clGetKernelSubGroupInfoKHR = clGetKernelSubGroupInfo clEnqueueNDRangeKernel clEnqueueTask
                clEnqueueNativeKernel
                clGetKernelSuggestedLocalWorkSize = clGetKernelSuggestedLocalWorkSizeKHR;
            event: clWaitForEvents clGetEventInfo clGetEventProfilingInfo clRetainEvent clReleaseEvent
                clSetEventCallback clCreateUserEvent clSetUserEventStatus;
            unsupported: clCreateFromGLBuffer clCreateFromGLRenderbuffer = clCreateFromGLBuffer
                clCreateFromGLTexture clCreateFromGLTexture2D = clCreateFromGLTexture
                clCreateFromGLTexture3D = clCreateFromGLTexture clCreateEventFromGLsyncKHR
                clCreateFromEGLImageKHR clCreateEventFromEGLSyncKHR;
        }
        std::ptr::from_ref(table) as usize
    });
}

fn slot(name: &[u8]) -> *mut c_void {
    install();
    let filled = FILLED.wait().iter().find(|(slot, _)| slot.as_bytes() == name);
    filled.map_or(unsupported::refuse as _, |&(_, function)| function as _)
}

calls!(
    // A loader makes this call before any other, so the table is made here.
    fn clGetPlatformIDs(
        room: cl_uint,
        #[OutArray(room)] out: *mut cl_platform_id,
        #[Out] count: *mut cl_uint,
    ) {
        install();
        platform::list_platforms(out, count)
    }
);

pub unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    wrap!(
        #[Text]
        name
    );
    match &name.to_bytes().unwrap_or_default()[..] {
        b"clIcdGetPlatformIDsKHR" => clGetPlatformIDs as _,
        // The ocl-icd loader also looks this function up by name.
        b"clGetPlatformInfo" => platform::clGetPlatformInfo as _,
        b"clCreateCommandQueueWithPropertiesKHR" => queue::clCreateCommandQueueWithProperties as _,
        b"clCreateProgramWithILKHR" => program::clCreateProgramWithIL as _,
        b"clGetKernelSubGroupInfoKHR" => kernel::clGetKernelSubGroupInfo as _,
        b"clGetKernelSuggestedLocalWorkSizeKHR" => kernel::clGetKernelSuggestedLocalWorkSizeKHR as _,
        b"clSetKernelArgDevicePointerEXT" => kernel::clSetKernelArgDevicePointerEXT as _,
        b"clHostMemAllocINTEL" => usm::clHostMemAllocINTEL as _,
        b"clDeviceMemAllocINTEL" => usm::clDeviceMemAllocINTEL as _,
        b"clSharedMemAllocINTEL" => usm::clSharedMemAllocINTEL as _,
        b"clMemFreeINTEL" => usm::clMemFreeINTEL as _,
        b"clMemBlockingFreeINTEL" => usm::clMemBlockingFreeINTEL as _,
        b"clGetMemAllocInfoINTEL" => usm::clGetMemAllocInfoINTEL as _,
        b"clSetKernelArgMemPointerINTEL" => usm::clSetKernelArgMemPointerINTEL as _,
        b"clEnqueueMemFillINTEL" => usm::clEnqueueMemFillINTEL as _,
        b"clEnqueueMemsetINTEL" => usm::clEnqueueMemsetINTEL as _,
        b"clEnqueueMemcpyINTEL" => usm::clEnqueueMemcpyINTEL as _,
        b"clEnqueueMigrateMemINTEL" => usm::clEnqueueMigrateMemINTEL as _,
        b"clEnqueueMemAdviseINTEL" => usm::clEnqueueMemAdviseINTEL as _,
        b"clCreateCommandBufferKHR" => command_buffer::clCreateCommandBufferKHR as _,
        b"clFinalizeCommandBufferKHR" => command_buffer::clFinalizeCommandBufferKHR as _,
        b"clRetainCommandBufferKHR" => command_buffer::clRetainCommandBufferKHR as _,
        b"clReleaseCommandBufferKHR" => command_buffer::clReleaseCommandBufferKHR as _,
        b"clEnqueueCommandBufferKHR" => command_buffer::clEnqueueCommandBufferKHR as _,
        b"clGetCommandBufferInfoKHR" => command_buffer::clGetCommandBufferInfoKHR as _,
        b"clCommandBarrierWithWaitListKHR" => command_buffer::clCommandBarrierWithWaitListKHR as _,
        b"clCommandCopyBufferKHR" => command_buffer::clCommandCopyBufferKHR as _,
        b"clCommandCopyBufferRectKHR" => command_buffer::clCommandCopyBufferRectKHR as _,
        b"clCommandCopyBufferToImageKHR" => command_buffer::clCommandCopyBufferToImageKHR as _,
        b"clCommandCopyImageKHR" => command_buffer::clCommandCopyImageKHR as _,
        b"clCommandCopyImageToBufferKHR" => command_buffer::clCommandCopyImageToBufferKHR as _,
        b"clCommandFillBufferKHR" => command_buffer::clCommandFillBufferKHR as _,
        b"clCommandFillImageKHR" => command_buffer::clCommandFillImageKHR as _,
        b"clCommandSVMMemcpyKHR" => command_buffer::clCommandSVMMemcpyKHR as _,
        b"clCommandSVMMemFillKHR" => command_buffer::clCommandSVMMemFillKHR as _,
        b"clCommandNDRangeKernelKHR" => command_buffer::clCommandNDRangeKernelKHR as _,
        b"clUpdateMutableCommandsKHR" => mutable_dispatch::clUpdateMutableCommandsKHR as _,
        b"clGetMutableCommandInfoKHR" => mutable_dispatch::clGetMutableCommandInfoKHR as _,
        b"clCreateAcceleratorINTEL" => accelerator::clCreateAcceleratorINTEL as _,
        b"clRetainAcceleratorINTEL" => accelerator::clRetainAcceleratorINTEL as _,
        b"clReleaseAcceleratorINTEL" => accelerator::clReleaseAcceleratorINTEL as _,
        b"clGetAcceleratorInfoINTEL" => accelerator::clGetAcceleratorInfoINTEL as _,
        b"clCreateBufferNV" => buffer::clCreateBufferNV as _,
        b"clCreateSemaphoreWithPropertiesKHR" => semaphore::clCreateSemaphoreWithPropertiesKHR as _,
        b"clRetainSemaphoreKHR" => semaphore::clRetainSemaphoreKHR as _,
        b"clReleaseSemaphoreKHR" => semaphore::clReleaseSemaphoreKHR as _,
        b"clGetSemaphoreInfoKHR" => semaphore::clGetSemaphoreInfoKHR as _,
        // No semaphore can be exported, but programs look for this along with the rest.
        b"clGetSemaphoreHandleForTypeKHR" => unsupported::refuse as _,
        b"clEnqueueSignalSemaphoresKHR" => semaphore::clEnqueueSignalSemaphoresKHR as _,
        b"clEnqueueWaitSemaphoresKHR" => semaphore::clEnqueueWaitSemaphoresKHR as _,
        name => name.strip_prefix(SLOT_PREFIX).map_or(null_mut(), slot),
    }
}

unsafe extern "C" fn clGetExtensionFunctionAddressForPlatform(
    _: cl_platform_id,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: the inner function requires of `name` what this one does.
    unsafe { clGetExtensionFunctionAddress(name) }
}
