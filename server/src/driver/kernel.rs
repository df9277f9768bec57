//! Kernels.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::{ClResult, check, ensure};

use super::api::{c_string, create, functions, list, query};
use super::{Device, Memory, Program, Queue, Range, Sampler, Slab};

owned!(Kernel, cl_kernel, clReleaseKernel);

/// The caller matches it to the parameter's kind: a driver takes `Data` for a pointer on trust.
pub enum Argument {
    Data(Bytes),
    Local(usize),
    Null,
    Memory(Arc<Memory>),
    Svm(Arc<Slab>, usize),
    Sampler(Arc<Sampler>),
    Queue(Arc<Queue>),
}

impl Kernel {
    pub fn new(program: &Program, name: &[u8]) -> ClResult<Self> {
        let name = c_string(name)?;
        // SAFETY: the name is terminated.
        create(|code| Ok(unsafe { cl!(clCreateKernel(program.0, name.as_ptr(), code)) })).map(Self)
    }

    pub fn all(program: &Program) -> ClResult<Vec<Self>> {
        let mut count = 0;
        // SAFETY: this asks only for the count.
        check(unsafe { cl!(clCreateKernelsInProgram(program.0, 0, null_mut(), &mut count)) })?;
        let mut kernels = vec![null_mut(); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` kernels.
            check(unsafe {
                cl!(clCreateKernelsInProgram(program.0, count, kernels.as_mut_ptr(), null_mut()))
            })?;
        }
        Ok(kernels.into_iter().filter(|raw| !raw.is_null()).map(Self).collect())
    }

    pub fn info(&self, name: u32) -> ClResult<Vec<u8>> {
        // SAFETY: the kernel is live, and `query` passes a buffer with its size.
        query(|size, value, out| Ok(unsafe { cl!(clGetKernelInfo(self.0, name, size, value, out)) }))
    }

    pub fn argument_info(&self, index: u32, name: u32) -> ClResult<Vec<u8>> {
        query(|size, value, out| {
            // SAFETY: the kernel is live, and `query` passes a buffer with its size.
            Ok(unsafe { cl!(clGetKernelArgInfo(self.0, index, name, size, value, out)) })
        })
    }

    pub fn work_group_info(&self, device: &Device, name: u32) -> ClResult<Vec<u8>> {
        query(|size, value, out| {
            // SAFETY: both objects are live, and `query` passes a buffer with its size.
            Ok(unsafe { cl!(clGetKernelWorkGroupInfo(self.0, device.raw, name, size, value, out)) })
        })
    }

    /// The size of the output matters: it gives the dimensions of a local size.
    pub fn sub_group_info(
        &self,
        device: &Device,
        name: u32,
        input: &[u8],
        output_size: usize,
    ) -> ClResult<Vec<u8>> {
        let core = functions().and_then(|table| table.clGetKernelSubGroupInfo);
        // SAFETY: the extension's function has the same type.
        let ask = unsafe { device.since_2_1(core, c"clGetKernelSubGroupInfoKHR") }?;
        // Both are a few `size_t`, and these arrays are aligned for them.
        let (mut words, mut output, mut size) = ([0u64; 8], [0u64; 8], 0);
        ensure(input.len() <= size_of_val(&words), CL_INVALID_VALUE)?;
        words
            .iter_mut()
            .zip(input.chunks(8))
            .for_each(|(word, bytes)| *word = telecl_proto::answers::number(bytes));
        let source = if input.is_empty() { null() } else { words.as_ptr().cast() };
        let room = output_size.min(size_of_val(&output));
        // SAFETY: each array is at least as large as the size passed with it.
        check(unsafe {
            ask(self.0, device.raw, name, input.len(), source, room, output.as_mut_ptr().cast(), &mut size)
        })?;
        Ok(output.iter().flat_map(|word| word.to_le_bytes()).take(size).collect())
    }

    pub fn suggested_local_size(&self, queue: &Queue, range: &Range) -> ClResult<Vec<u8>> {
        type Suggest = unsafe extern "C" fn(
            cl_command_queue,
            cl_kernel,
            u32,
            *const usize,
            *const usize,
            *mut usize,
        ) -> cl_int;
        // SAFETY: the extension gives the function this type.
        let suggest: Suggest = unsafe { queue.device.extension(c"clGetKernelSuggestedLocalWorkSizeKHR") }?;
        let ([offset, global, _], mut local) = (range.pointers(), [0usize; 3]);
        // SAFETY: a range has at most three dimensions.
        check(unsafe { suggest(queue.raw(), self.0, range.dimensions, offset, global, local.as_mut_ptr()) })?;
        Ok(local[..range.dimensions as usize].iter().flat_map(|size| size.to_le_bytes()).collect())
    }

    pub fn set_argument(&mut self, index: u32, argument: &Argument) -> ClResult {
        let handle = match argument {
            Argument::Memory(memory) => memory.raw(),
            Argument::Sampler(sampler) => sampler.0,
            Argument::Queue(queue) => queue.raw(),
            _ => null_mut(),
        };
        let (size, value) = match argument {
            Argument::Svm(slab, address) => {
                // SAFETY: the pointer is inside the slab, or just past its end.
                return check(unsafe {
                    cl!(clSetKernelArgSVMPointer(self.0, index, slab.pointer(*address, 0)?))
                });
            }
            Argument::Data(bytes) => (bytes.len(), list(bytes).cast()),
            Argument::Local(size) => (*size, null()),
            Argument::Null => (size_of::<cl_mem>(), null()),
            _ => (size_of_val(&handle), (&raw const handle).cast()),
        };
        // SAFETY: `value` is null or `size` bytes, which the driver copies.
        check(unsafe { cl!(clSetKernelArg(self.0, index, size, value)) })
    }

    pub fn set_indirect(&mut self, slabs: &[Arc<Slab>]) -> ClResult {
        let pointers: Vec<_> = slabs.iter().map(|slab| slab.address).collect();
        // SAFETY: the array is passed with its size.
        check(unsafe {
            cl!(clSetKernelExecInfo(
                self.0,
                CL_KERNEL_EXEC_INFO_SVM_PTRS,
                size_of_val(&pointers[..]),
                pointers.as_ptr().cast()
            ))
        })
    }
}
