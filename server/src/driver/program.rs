//! Programs.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::limits::PAYLOAD_BYTES;
use telecl_proto::{ClResult, check, ensure};

use super::api::{c_string, create, functions, list, query};
use super::context::Context;
use super::device::{Device, raw_list};

owned!(Program, cl_program, clReleaseProgram);

impl Program {
    pub fn from_source(context: &Context, source: &[u8]) -> ClResult<Self> {
        // A length of 0 means that the string is terminated.
        let terminated = [source, &[0]].concat();
        let (mut text, length) = (terminated.as_ptr().cast(), source.len());
        create(|code| {
            // SAFETY: one string of that length is passed.
            Ok(unsafe { cl!(clCreateProgramWithSource(context.raw(), 1, &mut text, &length, code)) })
        })
        .map(Self)
    }

    pub fn from_il(context: &Context, il: &[u8]) -> ClResult<Self> {
        let core = functions().and_then(|table| table.clCreateProgramWithIL);
        // SAFETY: the extension's function has the same type.
        let make = unsafe { context.device().since_2_1(core, c"clCreateProgramWithILKHR") }?;
        // A copy of its own is aligned for SPIR-V's words.
        let il = il.to_vec();
        // SAFETY: the bytes are passed with their length.
        create(|code| Ok(unsafe { make(context.raw(), il.as_ptr().cast(), il.len(), code) })).map(Self)
    }

    /// Also gives each binary's status, whatever the result.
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
        .map(Self)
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
        .map(Self)
    }

    pub fn specialize(&self, device: &Device, constant: u32, value: &[u8]) -> ClResult {
        device.needs((2, 2))?;
        // SAFETY: the bytes are passed with their length.
        check(unsafe {
            cl!(clSetProgramSpecializationConstant(self.0, constant, value.len(), value.as_ptr().cast()))
        })
    }

    pub fn build(&self, devices: &[Arc<Device>], options: Option<&[u8]>) -> ClResult {
        let (ids, options) = (raw_list(devices), options.map(c_string).transpose()?);
        // SAFETY: the list is passed with its length, and the options are null or terminated.
        check(unsafe {
            cl!(clBuildProgram(self.0, ids.len() as u32, list(&ids), optional(&options), None, null_mut()))
        })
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
        let programs: Vec<_> = headers.iter().map(|(_, program)| program.0).collect();
        let (count, options) = (programs.len() as u32, optional(&options));
        // SAFETY: each list is passed with its length, and all strings are terminated.
        check(unsafe {
            cl!(clCompileProgram(
                self.0,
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
            let inputs: Vec<_> = inputs.iter().map(|program| program.0).collect();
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
            linked = (!raw.is_null()).then(|| Self(raw));
            check(code)
        };
        let result = link();
        (linked, result)
    }

    pub fn info(&self, name: u32) -> ClResult<Vec<u8>> {
        // This answer alone is written through pointers that the caller supplies.
        ensure(name != CL_PROGRAM_BINARIES, CL_INVALID_VALUE)?;
        // SAFETY: the program is live, and `query` passes a buffer with its size.
        query(|size, value, out| Ok(unsafe { cl!(clGetProgramInfo(self.0, name, size, value, out)) }))
    }

    pub fn build_info(&self, device: &Device, name: u32) -> ClResult<Vec<u8>> {
        query(|size, value, out| {
            // SAFETY: both objects are live, and `query` passes a buffer with its size.
            Ok(unsafe { cl!(clGetProgramBuildInfo(self.0, device.raw, name, size, value, out)) })
        })
    }

    /// For each of the program's devices in the driver's order, its place in `known`.
    pub fn devices_among(&self, known: &[Arc<Device>]) -> ClResult<Vec<Option<usize>>> {
        let place = |id: &[u8]| known.iter().position(|device| device.raw as u64 == number(id));
        Ok(self.info(CL_PROGRAM_DEVICES)?.chunks_exact(8).map(place).collect())
    }

    /// One for each of the program's devices in the driver's order.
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
                    self.0,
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
