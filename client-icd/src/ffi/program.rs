//! Programs.

use std::ffi::{c_char, c_void};

use bytes::BytesMut;
use opencl_sys::*;
use telecl_proto::raw::{RawBytesMut, Sink};
use telecl_proto::{ClResult, ensure};

use super::args::*;
use super::callbacks::{Notify, ObjectFn};
use super::entry::guard;
use super::pointers::*;
use crate::api::build::{self, Request};
use crate::api::program;
use crate::objects::Program;
use crate::objects::handle::publish;

fn request(devices: In<cl_device_id>, options: Text, notify: Notify<ObjectFn>) -> ClResult<Request> {
    notify.check()?;
    Ok(Request { devices: objects(devices)?, options: options.to_bytes() })
}

/// Calls a build's callback if the compiler has run, and returns the build's result.
fn announce(result: ClResult, program: cl_program, notify: Notify<ObjectFn>) -> ClResult {
    if let Some(callback) = notify.for_object(program as usize).filter(|_| build::has_run(result)) {
        callback();
    }
    result
}

references!(Program, clRetainProgram, clReleaseProgram);

creations!(
    fn clCreateProgramWithSource(
        context: cl_context,
        count: cl_uint,
        #[In(count)] strings: *mut *const c_char,
        #[In(count)] lengths: *const usize,
    ) {
        let (context, mut source) = (get(context)?, BytesMut::new());
        ensure(count > 0, CL_INVALID_VALUE)?;
        for (index, string) in strings.list()?.enumerate() {
            let part = match lengths.get(index).unwrap_or(0) {
                // SAFETY: a string for which the program gives no length is terminated.
                0 => unsafe { Text::wrap(&string) }.raw(),
                // SAFETY: the program says that the string has this length.
                length => unsafe { InBytes::wrap(&string, length) }.raw(),
            };
            let start = source.len();
            source.append(part.filter(|part| part.len() <= isize::MAX as usize).ok_or(CL_INVALID_VALUE)?);
            // Programs often count the terminator in the length.
            source.truncate(
                source[start..].iter().rposition(|&byte| byte != 0).map_or(start, |last| start + last + 1),
            );
        }
        program::from_source(context, source.freeze()).map(publish)
    }

    fn clCreateProgramWithIL(context: cl_context, #[InBytes(length)] il: *const c_void, length: usize) {
        program::from_il(get(context)?, il.to_bytes()).map(publish)
    }

    fn clCreateProgramWithBinary(
        context: cl_context,
        count: cl_uint,
        #[In(count)] devices: *const cl_device_id,
        #[In(count)] lengths: *const usize,
        #[In(count)] binaries: *mut *const u8,
        #[OutArray(count)] status: *mut cl_int,
    ) {
        let (context, devices) = (get(context)?, some_objects(devices)?);
        // SAFETY: the program says that each binary has its length.
        let copy = |(binary, length)| unsafe { InBytes::wrap(&binary, length) }.to_bytes().ok();
        let binaries = binaries.list()?.zip(lengths.list()?).map(copy).collect();
        program::from_binaries(context, devices, binaries, |all| status.put(all.iter().copied())).map(publish)
    }

    fn clCreateProgramWithBuiltInKernels(
        context: cl_context,
        count: cl_uint,
        #[In(count)] devices: *const cl_device_id,
        #[Text] names: *const c_char,
    ) {
        let (context, devices) = (get(context)?, some_objects(devices)?);
        program::from_built_in_kernels(context, devices, names.to_bytes().ok_or(CL_INVALID_VALUE)?)
            .map(publish)
    }
);

calls!(
    fn clBuildProgram(
        handle: cl_program,
        count: cl_uint,
        #[In(count)] devices: *const cl_device_id,
        #[Text] options: *const c_char,
        #[Notify(data)] notify: Option<ObjectFn>,
        data: *mut c_void,
    ) {
        let program = get(handle)?;
        announce(build::build(&program, request(devices, options, notify)?, None), handle, notify)
    }

    fn clCompileProgram(
        handle: cl_program,
        count: cl_uint,
        #[In(count)] devices: *const cl_device_id,
        #[Text] options: *const c_char,
        header_count: cl_uint,
        #[In(header_count)] headers: *const cl_program,
        #[In(header_count)] names: *mut *const c_char,
        #[Notify(data)] notify: Option<ObjectFn>,
        data: *mut c_void,
    ) {
        let (program, request) = (get(handle)?, request(devices, options, notify)?);
        // SAFETY: each header's name is a terminated string.
        let names = names.list()?.map(|name| unsafe { Text::wrap(&name) }.to_bytes().ok_or(CL_INVALID_VALUE));
        let headers = names
            .zip(objects(headers)?)
            .map(|(name, header)| Ok((name?, header)))
            .collect::<ClResult<_>>()?;
        announce(build::build(&program, request, Some(headers)), handle, notify)
    }

    fn clSetProgramSpecializationConstant(
        program: cl_program,
        constant: cl_uint,
        size: usize,
        #[InBytes(size)] value: *const c_void,
    ) {
        program::specialize(&*get(program)?, constant, value.to_bytes())
    }

    // OpenCL 3.0 has no program-scope destructors for such a callback to follow.
    fn clSetProgramReleaseCallback(program: cl_program, _notify: Option<ObjectFn>, _data: *mut c_void) {
        get::<Program>(program).and::<()>(Err(CL_INVALID_OPERATION))
    }

    fn clGetProgramInfo(
        program: cl_program,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        let program = get::<Program>(program)?;
        if name != CL_PROGRAM_BINARIES {
            return answer(program::info(&program, name), value, size_out);
        }
        // Here `value` holds the places for the binaries, each as large as `CL_PROGRAM_BINARY_SIZES` said.
        let needed = program.devices.len() * size_of::<usize>();
        ensure(value.is_null() || size >= needed, CL_INVALID_VALUE)?;
        if let Some(mut places) = value.raw().map(RawBytesMut::as_bytes) {
            for binary in program::binaries(&program)?.into_iter().take(program.devices.len()) {
                let place = usize::from_ne_bytes(places.split_off(size_of::<usize>()).to_array()) as *mut u8;
                // SAFETY: the place is null, or has room for this binary.
                unsafe { OutBytes::wrap(&place, binary.len()) }.put(&binary)?;
            }
        }
        size_out.put(needed);
        Ok(())
    }

    fn clGetProgramBuildInfo(
        program: cl_program,
        device: cl_device_id,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        answer(program::build_info(&*get(program)?, &get(device)?, name), value, size_out)
    }
);

/// This is the only call that can return both an object and an error, so `creations!` does not fit it.
pub unsafe extern "C" fn clLinkProgram(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    notify: Option<ObjectFn>,
    data: *mut c_void,
    code: *mut cl_int,
) -> cl_program {
    wrap! { #[In(count)] devices, #[Text] options, #[In(input_count)] inputs, #[Notify(data)] notify, #[Out] code }
    let mut linked = std::ptr::null_mut();
    let result = guard("clLinkProgram", || {
        let (program, result) =
            build::link(get(context)?, request(devices, options, notify)?, &some_objects(inputs)?);
        linked = program.map_or(0, publish) as _;
        announce(result, linked, notify)
    });
    code.put(result.err().unwrap_or(CL_SUCCESS));
    linked
}
