//! Programs.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::limits::PAYLOAD_BYTES;
use telecl_proto::v1::Answers;
use telecl_proto::{ClResult, check, ensure};

use super::api::{c_string, create, functions, list, query};
use super::context::Context;
use super::device::{Device, raw_list};

owned!(Handle, cl_program, deferred clReleaseProgram);

pub struct Program {
    handle: Handle,
    /// Whether it may have kernels before it is built.
    is_ready_made: bool,
    /// Whether the driver has ever built or linked it. Until then its build status proves nothing.
    was_built: AtomicBool,
}

impl Program {
    fn new(raw: cl_program) -> Self {
        Self { handle: Handle(raw), is_ready_made: false, was_built: false.into() }
    }

    pub(super) fn raw(&self) -> cl_program {
        self.handle.0
    }

    pub fn from_source(context: &Context, source: &[u8]) -> ClResult<Self> {
        // A length of 0 means that the string is terminated.
        let terminated = [source, &[0]].concat();
        let (mut text, length) = (terminated.as_ptr().cast(), source.len());
        create(|code| {
            // SAFETY: one string of that length is passed.
            Ok(unsafe { cl!(clCreateProgramWithSource(context.raw(), 1, &mut text, &length, code)) })
        })
        .map(Self::new)
    }

    pub fn from_il(context: &Context, il: &[u8]) -> ClResult<Self> {
        let core = functions().and_then(|table| table.clCreateProgramWithIL);
        // SAFETY: the extension's function has the same type.
        let make = unsafe { context.device().since_2_1(core, c"clCreateProgramWithILKHR") }?;
        // The bytes are copied, because a new allocation is aligned for SPIR-V's words.
        let il = il.to_vec();
        // SAFETY: the bytes are passed with their length.
        create(|code| Ok(unsafe { make(context.raw(), il.as_ptr().cast(), il.len(), code) })).map(Self::new)
    }

    /// It also sets `status` to each binary's status, whatever the result.
    pub fn from_binaries(
        context: &Context,
        devices: &[Arc<Device>],
        binaries: &[Bytes],
        status: &mut Vec<i32>,
    ) -> ClResult<Self> {
        ensure(!devices.is_empty() && devices.len() == binaries.len(), CL_INVALID_VALUE)?;
        let ids = raw_list(devices);
        // Some drivers read a textual binary up to its terminator.
        let copies: Vec<_> = binaries.iter().map(|binary| [binary, &[0u8][..]].concat()).collect();
        let mut pointers: Vec<_> = copies.iter().map(|copy| copy.as_ptr()).collect();
        let lengths: Vec<_> = binaries.iter().map(Bytes::len).collect();
        *status = vec![CL_SUCCESS; ids.len()];
        let count = ids.len() as u32;
        create(|code| {
            // SAFETY: all four arrays have `count` entries, and each binary has its length.
            Ok(unsafe {
                cl!(clCreateProgramWithBinary(
                    context.raw(),
                    count,
                    ids.as_ptr(),
                    lengths.as_ptr(),
                    pointers.as_mut_ptr(),
                    status.as_mut_ptr(),
                    code
                ))
            })
        })
        .map(|raw| Self { is_ready_made: context.device().quirks.offers_unbuilt_binaries, ..Self::new(raw) })
    }

    pub fn from_built_in(context: &Context, devices: &[Arc<Device>], names: &[u8]) -> ClResult<Self> {
        let (ids, names) = (raw_list(devices), c_string(names)?);
        create(|code| {
            // SAFETY: the list is passed with its length, and the string is terminated.
            Ok(unsafe {
                cl!(clCreateProgramWithBuiltInKernels(
                    context.raw(),
                    ids.len() as u32,
                    list(&ids),
                    names.as_ptr(),
                    code
                ))
            })
        })
        .map(|raw| Self { is_ready_made: true, ..Self::new(raw) })
    }

    pub fn specialize(&self, device: &Device, constant: u32, value: &[u8]) -> ClResult {
        device.needs((2, 2))?;
        // SAFETY: the bytes are passed with their length.
        check(unsafe {
            cl!(clSetProgramSpecializationConstant(self.raw(), constant, value.len(), value.as_ptr().cast()))
        })
    }

    pub fn build(&self, devices: &[Arc<Device>], options: Option<&[u8]>) -> ClResult {
        let (ids, options) = (raw_list(devices), options.map(c_string).transpose()?);
        // SAFETY: the list is passed with its length, and the options are null or terminated.
        let code = unsafe {
            cl!(clBuildProgram(
                self.raw(),
                ids.len() as u32,
                list(&ids),
                optional(&options),
                None,
                null_mut()
            ))
        };
        // A build that fails for one device may still have succeeded for another.
        self.was_built.fetch_or(matches!(code, CL_SUCCESS | CL_BUILD_PROGRAM_FAILURE), SeqCst);
        check(code)
    }

    pub fn compile(
        &self,
        devices: &[Arc<Device>],
        options: Option<&[u8]>,
        headers: &[(Bytes, Arc<Self>)],
    ) -> ClResult {
        let (ids, options) = (raw_list(devices), options.map(c_string).transpose()?);
        let names = headers.iter().map(|(name, _)| c_string(name)).collect::<ClResult<Vec<_>>>()?;
        let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let programs: Vec<_> = headers.iter().map(|(_, program)| program.raw()).collect();
        let (count, options) = (programs.len() as u32, optional(&options));
        // SAFETY: each list is passed with its length, and all strings are terminated.
        check(unsafe {
            cl!(clCompileProgram(
                self.raw(),
                ids.len() as u32,
                list(&ids),
                options,
                count,
                list(&programs),
                list(&names).cast_mut(),
                None,
                null_mut()
            ))
        })
    }

    /// A link that fails may still give a program, which holds the log.
    pub fn link(
        context: &Context,
        devices: &[Arc<Device>],
        options: Option<&[u8]>,
        inputs: &[Arc<Self>],
    ) -> (Option<Self>, ClResult) {
        let mut linked = None;
        let mut link = || {
            let (ids, options) = (raw_list(devices), options.map(c_string).transpose()?);
            let inputs: Vec<_> = inputs.iter().map(|program| program.raw()).collect();
            let (mut code, count, options) = (CL_SUCCESS, inputs.len() as u32, optional(&options));
            // SAFETY: each list is passed with its length, and the options are null or terminated.
            let raw = unsafe {
                cl!(clLinkProgram(
                    context.raw(),
                    ids.len() as u32,
                    list(&ids),
                    options,
                    count,
                    list(&inputs),
                    None,
                    null_mut(),
                    &mut code
                ))
            };
            linked = (!raw.is_null()).then(|| Self { was_built: true.into(), ..Self::new(raw) });
            check(code)
        };
        let result = link();
        (linked, result)
    }

    pub fn info(&self, name: u32) -> ClResult<Vec<u8>> {
        // This answer alone is written through pointers that the caller supplies.
        ensure(name != CL_PROGRAM_BINARIES, CL_INVALID_VALUE)?;
        // SAFETY: the program is live, and `query` passes a buffer with its size.
        query(|size, value, out| Ok(unsafe { cl!(clGetProgramInfo(self.raw(), name, size, value, out)) }))
    }

    pub fn build_info(&self, device: &Device, name: u32) -> ClResult<Vec<u8>> {
        query(|size, value, out| {
            // SAFETY: both objects are live, and `query` passes a buffer with its size.
            Ok(unsafe { cl!(clGetProgramBuildInfo(self.raw(), device.raw, name, size, value, out)) })
        })
    }

    /// Whether the driver may be asked about kernels for the device that has this build info.
    pub fn is_executable(&self, build: &Answers) -> bool {
        let unlinked = [CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT, CL_PROGRAM_BINARY_TYPE_LIBRARY];
        let status = build.number(CL_PROGRAM_BUILD_STATUS) as cl_build_status;
        let is_ready =
            if self.was_built.load(SeqCst) { status == CL_BUILD_SUCCESS } else { self.is_ready_made };
        is_ready && !unlinked.contains(&(build.number(CL_PROGRAM_BINARY_TYPE) as u32))
    }

    /// Each of the program's devices in the driver's order, with its index in `known`, which is not empty. A
    /// driver may list a root device instead of its sub-devices. The root then has no index, and one of the
    /// sub-devices is returned for it.
    pub fn devices_among(&self, known: &[Arc<Device>]) -> ClResult<Vec<(Option<usize>, Arc<Device>)>> {
        let find = |id: u64| {
            let place = known.iter().position(|device| device.raw as u64 == id);
            let part = || known.iter().position(|device| device.root().raw as u64 == id);
            (place, known[place.or_else(part).unwrap_or(0)].clone())
        };
        Ok(self.info(CL_PROGRAM_DEVICES)?.chunks_exact(8).map(number).map(find).collect())
    }

    /// Returns one binary for each of the program's devices in the driver's order.
    pub fn binaries(&self) -> ClResult<Vec<Vec<u8>>> {
        let sizes: Vec<_> =
            self.info(CL_PROGRAM_BINARY_SIZES)?.chunks_exact(8).map(|size| number(size) as usize).collect();
        ensure(
            sizes.iter().fold(0, |sum, size| size.saturating_add(sum)) <= PAYLOAD_BYTES,
            CL_OUT_OF_HOST_MEMORY,
        )?;
        let mut binaries: Vec<_> = sizes.iter().map(|&size| vec![0u8; size]).collect();
        if sizes.iter().any(|&size| size > 0) {
            let mut out: Vec<_> = binaries
                .iter_mut()
                .map(|binary| if binary.is_empty() { null_mut() } else { binary.as_mut_ptr() })
                .collect();
            // SAFETY: each pointer has the room that the driver has just asked for.
            check(unsafe {
                cl!(clGetProgramInfo(
                    self.raw(),
                    CL_PROGRAM_BINARIES,
                    size_of_val(&out[..]),
                    out.as_mut_ptr().cast(),
                    null_mut()
                ))
            })?;
        }
        Ok(binaries)
    }
}

fn optional(text: &Option<CString>) -> *const std::ffi::c_char {
    text.as_ref().map_or(null(), |text| text.as_ptr())
}
