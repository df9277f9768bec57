//! The OpenCL loader's functions, and the calling conventions that they share.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;
use telecl_proto::{ClResult, check, ensure};

static FUNCTIONS: OnceLock<cl_icd_dispatch> = OnceLock::new();

/// Calls a loader function. One that the loader lacks is an invalid operation.
macro_rules! cl {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::api::functions().and_then(|table| table.$name).ok_or(opencl_sys::CL_INVALID_OPERATION)?($($argument),*)
    };
}

/// Declares a type that owns one reference to a driver's object. One that is `deferred` is released as
/// `release.rs` says, and any other when it is dropped.
macro_rules! owned {
    ($name:ident, $raw:ty, deferred $release:ident) => {
        owned!($name, $raw, $release, $crate::driver::release::defer);
    };
    ($name:ident, $raw:ty, $release:ident) => {
        owned!($name, $raw, $release, $crate::driver::api::at_once);
    };
    ($name:ident, $raw:ty, $release:ident, $run:path) => {
        pub struct $name(pub(super) $raw);

        // SAFETY: the specification makes every call on this kind of object thread-safe, apart from
        // those that change a kernel, which take `&mut self`.
        unsafe impl Send for $name {}
        // SAFETY: the calls that take `&self` are thread-safe by the specification.
        unsafe impl Sync for $name {}

        impl Drop for $name {
            fn drop(&mut self) {
                if let Some(release) = $crate::driver::api::functions().and_then(|table| table.$release) {
                    let address = self.0 as usize;
                    $run(move || {
                        // SAFETY: this is the reference that the value owns. Nothing can be done if it fails.
                        unsafe { release(address as $raw) };
                    });
                }
            }
        }
    };
}

pub fn at_once(call: impl FnOnce()) {
    call();
}

pub fn functions() -> Option<&'static cl_icd_dispatch> {
    FUNCTIONS.get()
}

pub fn load() -> Result<(), libloading::Error> {
    // SAFETY: this is the system's OpenCL loader, which is leaked so that its functions stay valid.
    let loader = Box::leak(Box::new(unsafe { libloading::Library::new("libOpenCL.so.1") }?));
    // SAFETY: every field is an optional function pointer or an integer.
    let mut table: cl_icd_dispatch = unsafe { std::mem::zeroed() };
    macro_rules! find {
        ($($name:ident)*) => {$(
            // SAFETY: the field has the type that the specification gives the function of that name.
            table.$name = unsafe { loader.get(stringify!($name).as_bytes()) }.ok().map(|symbol| *symbol);
        )*};
    }
    find! {
        clGetPlatformInfo clGetDeviceInfo clGetExtensionFunctionAddressForPlatform clCreateSubDevices
        clReleaseDevice clGetDeviceAndHostTimer clGetHostTimer
        clCreateContext clReleaseContext clGetSupportedImageFormats
        clCreateCommandQueue clCreateCommandQueueWithProperties clGetCommandQueueInfo
        clSetDefaultDeviceCommandQueue clFlush clReleaseCommandQueue
        clCreateBuffer clCreateBufferWithProperties
        clCreateSubBuffer clCreateImage clCreatePipe clGetMemObjectInfo clGetImageInfo
        clReleaseMemObject clCreateSampler clCreateSamplerWithProperties clReleaseSampler clSVMAlloc clSVMFree
        clCreateProgramWithSource clCreateProgramWithIL clCreateProgramWithBinary
        clCreateProgramWithBuiltInKernels clSetProgramSpecializationConstant clBuildProgram clCompileProgram
        clLinkProgram clGetProgramInfo clGetProgramBuildInfo clReleaseProgram
        clCreateKernel clCreateKernelsInProgram clGetKernelInfo clGetKernelArgInfo clGetKernelWorkGroupInfo
        clGetKernelSubGroupInfo clSetKernelArg clSetKernelArgSVMPointer clSetKernelExecInfo clReleaseKernel
        clGetEventInfo clGetEventProfilingInfo clSetEventCallback clRetainEvent clReleaseEvent
        clEnqueueNDRangeKernel clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList
        clEnqueueMigrateMemObjects
        clEnqueueReadBuffer clEnqueueWriteBuffer clEnqueueCopyBuffer clEnqueueFillBuffer
        clEnqueueReadBufferRect clEnqueueWriteBufferRect clEnqueueCopyBufferRect
        clEnqueueReadImage clEnqueueWriteImage clEnqueueCopyImage clEnqueueFillImage
        clEnqueueCopyImageToBuffer clEnqueueCopyBufferToImage
        clEnqueueMapBuffer clEnqueueUnmapMemObject clEnqueueSVMMemcpy clEnqueueSVMMemFill
    }
    FUNCTIONS.get_or_init(|| table);
    Ok(())
}

/// Looks up an extension's function.
///
/// # Safety
/// `F` is the type of the function pointer called `name`.
pub unsafe fn extension<F: Copy>(platform: cl_platform_id, name: &CStr) -> ClResult<F> {
    // SAFETY: the name is terminated.
    let address = unsafe { cl!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr())) };
    ensure(!address.is_null(), CL_INVALID_OPERATION)?;
    // SAFETY: the caller promises that this is the address of an `F`.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Runs a call that returns an object and takes a place for its error code.
pub fn create(call: impl FnOnce(*mut cl_int) -> ClResult<*mut c_void>) -> ClResult<*mut c_void> {
    let mut code = CL_SUCCESS;
    let object = call(&mut code)?;
    check(code)?;
    ensure(!object.is_null(), CL_OUT_OF_RESOURCES)?;
    Ok(object)
}

/// Runs a `clGet*Info` call for its size and then for its value.
pub fn query(call: impl Fn(usize, *mut c_void, *mut usize) -> ClResult<cl_int>) -> ClResult<Vec<u8>> {
    let mut size = 0;
    check(call(0, null_mut(), &mut size)?)?;
    ensure(size <= telecl_proto::limits::PAYLOAD_BYTES, CL_OUT_OF_HOST_MEMORY)?;
    let mut value = vec![0u8; size];
    if size > 0 {
        check(call(size, value.as_mut_ptr().cast(), null_mut())?)?;
    }
    Ok(value)
}

/// A list as OpenCL takes it: null if it is empty.
pub fn list<T>(items: &[T]) -> *const T {
    if items.is_empty() { null() } else { items.as_ptr() }
}

pub fn c_string(text: &[u8]) -> ClResult<CString> {
    CString::new(text).map_err(|_| CL_INVALID_VALUE)
}
