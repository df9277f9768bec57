//! Entry points for what cannot cross a network: sharing with graphics APIs. Nothing here
//! is advertised, and each gives the error that a driver without the feature would.

use std::ffi::c_void;

use opencl_sys::*;

use super::pointers::Out;

/// Fills any slot whose function returns an error code. It reads no argument, so it suits every signature.
pub extern "C" fn refuse() -> cl_int {
    CL_INVALID_OPERATION
}

// These return a handle, so each needs its true signature to find the place for the error code.
creations!(
    fn clCreateFromGLBuffer(_context: cl_context, _flags: cl_mem_flags, _buffer: cl_uint) {
        Err(CL_INVALID_CONTEXT)
    }

    fn clCreateFromGLTexture(
        _context: cl_context,
        _flags: cl_mem_flags,
        _target: cl_uint,
        _level: cl_int,
        _texture: cl_uint,
    ) {
        Err(CL_INVALID_CONTEXT)
    }

    fn clCreateEventFromGLsyncKHR(_context: cl_context, _sync: *mut c_void) {
        Err(CL_INVALID_CONTEXT)
    }

    fn clCreateFromEGLImageKHR(
        _context: cl_context,
        _display: *mut c_void,
        _image: *mut c_void,
        _flags: cl_mem_flags,
        _properties: *const isize,
    ) {
        Err(CL_INVALID_OPERATION)
    }

    fn clCreateEventFromEGLSyncKHR(_context: cl_context, _sync: *mut c_void, _display: *mut c_void) {
        Err(CL_INVALID_OPERATION)
    }
);
