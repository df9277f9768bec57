//! Programs.

use std::ffi::{c_char, c_void};

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use super::context::ObjectCallback;
use super::entry::guard;
use crate::api::build::{self, Request};
use crate::api::program;
use crate::objects::Program;
use crate::objects::handle::publish;

unsafe fn request(
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    notify: ObjectCallback,
    data: *mut c_void,
) -> ClResult<Request> {
    ensure(notify.is_some() || data.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller passes the program's list and options.
    unsafe {
        Ok(Request { devices: objects(count, devices)?, options: text(options).map(Bytes::copy_from_slice) })
    }
}

/// Calls a build's callback if the compiler ran, and passes the result on.
unsafe fn announce(
    result: ClResult,
    program: cl_program,
    notify: ObjectCallback,
    data: *mut c_void,
) -> ClResult {
    if let Some(notify) = notify.filter(|_| build::has_run(result)) {
        // SAFETY: the caller passes the program's function and its data.
        unsafe { notify(program, data) };
    }
    result
}

references!(Program, clRetainProgram, clReleaseProgram);

creations!(
    fn clCreateProgramWithSource(
        context: cl_context,
        count: cl_uint,
        strings: *mut *const c_char,
        lengths: *const usize,
    ) {
        let (context, lengths, mut source) = (get(context)?, slice(lengths, count as usize), Vec::new());
        ensure(count > 0, CL_INVALID_VALUE)?;
        for (index, &string) in list(count, strings)?.iter().enumerate() {
            let part = match lengths.map_or(0, |lengths| lengths[index]) {
                0 => text(string),
                length => slice(string.cast(), length),
            };
            // Programs often count the terminator in the length.
            let part = part.ok_or(CL_INVALID_VALUE)?;
            source.extend(&part[..part.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]);
        }
        program::from_source(context, source.into()).map(publish)
    }

    fn clCreateProgramWithIL(context: cl_context, il: *const c_void, length: usize) {
        program::from_il(get(context)?, bytes(il, length)).map(publish)
    }

    fn clCreateProgramWithBinary(
        context: cl_context,
        count: cl_uint,
        devices: *const cl_device_id,
        lengths: *const usize,
        binaries: *mut *const u8,
        status: *mut cl_int,
    ) {
        let (context, devices) = (get(context)?, some_objects(count, devices)?);
        let binaries = list(count, binaries)?
            .iter()
            .zip(list(count, lengths)?)
            .map(|(&binary, &length)| bytes(binary.cast(), length).ok());
        program::from_binaries(context, devices, binaries.collect(), |all| {
            put_all(status, count as usize, all.iter().copied())
        })
        .map(publish)
    }

    fn clCreateProgramWithBuiltInKernels(
        context: cl_context,
        count: cl_uint,
        devices: *const cl_device_id,
        names: *const c_char,
    ) {
        let (context, devices) = (get(context)?, some_objects(count, devices)?);
        program::from_built_in_kernels(
            context,
            devices,
            Bytes::copy_from_slice(text(names).ok_or(CL_INVALID_VALUE)?),
        )
        .map(publish)
    }
);

calls!(
    fn clBuildProgram(
        handle: cl_program,
        count: cl_uint,
        devices: *const cl_device_id,
        options: *const c_char,
        notify: ObjectCallback,
        data: *mut c_void,
    ) {
        let program = get(handle)?;
        announce(
            build::build(&program, request(count, devices, options, notify, data)?, None),
            handle,
            notify,
            data,
        )
    }

    fn clCompileProgram(
        handle: cl_program,
        count: cl_uint,
        devices: *const cl_device_id,
        options: *const c_char,
        header_count: cl_uint,
        headers: *const cl_program,
        names: *mut *const c_char,
        notify: ObjectCallback,
        data: *mut c_void,
    ) {
        let (program, request) = (get(handle)?, request(count, devices, options, notify, data)?);
        let names = list(header_count, names)?
            .iter()
            .map(|&name| text(name).map(Bytes::copy_from_slice).ok_or(CL_INVALID_VALUE));
        let headers = names
            .zip(objects(header_count, headers)?)
            .map(|(name, header)| Ok((name?, header)))
            .collect::<ClResult<_>>()?;
        announce(build::build(&program, request, Some(headers)), handle, notify, data)
    }

    fn clSetProgramSpecializationConstant(
        program: cl_program,
        constant: cl_uint,
        size: usize,
        value: *const c_void,
    ) {
        program::specialize(&*get(program)?, constant, bytes(value, size))
    }

    // OpenCL 3.0 has no program-scope destructors for such a callback to follow.
    fn clSetProgramReleaseCallback(program: cl_program, _notify: ObjectCallback, _data: *mut c_void) {
        get::<Program>(program).and::<()>(Err(CL_INVALID_OPERATION))
    }

    fn clGetProgramInfo(
        program: cl_program,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        let program = get::<Program>(program)?;
        if name != CL_PROGRAM_BINARIES {
            return answer(program::info(&program, name), size, value, size_out);
        }
        // Here `value` holds the places for the binaries, each as large as `CL_PROGRAM_BINARY_SIZES` said.
        let needed = program.devices.len() * size_of::<usize>();
        ensure(value.is_null() || size >= needed, CL_INVALID_VALUE)?;
        if let Some(places) = slice(value.cast::<*mut c_void>(), program.devices.len()) {
            for (&place, binary) in places.iter().zip(program::binaries(&program)?) {
                answer(Ok(binary), usize::MAX, place, std::ptr::null_mut())?;
            }
        }
        put(size_out, needed);
        Ok(())
    }

    fn clGetProgramBuildInfo(
        program: cl_program,
        device: cl_device_id,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        answer(program::build_info(&*get(program)?, &get(device)?, name), size, value, size_out)
    }
);

/// Written out, since it alone can return both a program and an error.
pub unsafe extern "C" fn clLinkProgram(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    notify: ObjectCallback,
    data: *mut c_void,
    code: *mut cl_int,
) -> cl_program {
    let mut linked = std::ptr::null_mut();
    // SAFETY: the program passes the pointers that the specification asks for.
    unsafe {
        let result = guard("clLinkProgram", || {
            let (program, result) = build::link(
                get(context)?,
                request(count, devices, options, notify, data)?,
                &some_objects(input_count, inputs)?,
            );
            linked = program.map_or(0, publish) as _;
            announce(result, linked, notify, data)
        });
        put(code, result.err().unwrap_or(CL_SUCCESS));
    }
    linked
}
