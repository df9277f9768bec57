//! Kernels, their arguments and their launches.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::{ClResult, check, ensure};

use super::accelerator::Accelerator;
use super::api::{c_string, create, extension, functions, list, query};
use super::context::Context;
use super::device::Device;
use super::event::{Event, EventArgs};
use super::memory::{Memory, Sampler};
use super::program::Program;
use super::queue::Queue;
use super::slab::Slab;

// Its release is not deferred, because a program that still has a kernel cannot be built again.
owned!(Kernel, cl_kernel, clReleaseKernel);

/// The caller must match it to the parameter's kind, because a driver takes `Data` for a pointer on trust.
pub enum Argument {
    Data(Bytes),
    Local(usize),
    Null,
    Memory(Arc<Memory>),
    Svm(Arc<Slab>, usize),
    /// Any address, with its slab if it has one.
    Usm(Arc<Context>, Option<Arc<Slab>>, usize),
    DeviceAddress(Arc<Context>, u64),
    Sampler(Arc<Sampler>),
    Queue(Arc<Queue>),
    Accelerator(Arc<Accelerator>),
}

/// What a kernel reaches through stored pointers.
#[derive(Default)]
pub struct Indirect {
    pub slabs: Vec<Arc<Slab>>,
    /// The kernel may reach all USM of these kinds, one bit each.
    pub kinds: u32,
    pub buffers: Vec<Arc<Memory>>,
}

impl Indirect {
    pub fn is_empty(&self) -> bool {
        self.slabs.is_empty() && self.kinds == 0 && self.buffers.is_empty()
    }

    /// What the driver is to be told now. Where it lacks USM or device addresses, that memory is SVM to it.
    pub fn exec_info(&self, context: &Context, device: &Device) -> ExecInfo {
        let mut info = ExecInfo::default();
        if self.is_empty() {
            return info;
        }
        for slab in &self.slabs {
            if slab.backing.is_unified() { &mut info.usm } else { &mut info.svm }.push(slab.address as u64);
        }
        let stand_ins = context.stand_ins.lock();
        info.svm
            .extend(stand_ins.iter().filter(|(_, kind)| self.kinds & *kind != 0).map(|(&at, _)| at as u64));
        let place = context.devices.iter().position(|own| std::ptr::eq(&**own, device)).unwrap_or(0);
        let addresses = self.buffers.iter().filter_map(|buffer| buffer.addresses.get(place));
        if context.has_device_addresses() { &mut info.addresses } else { &mut info.svm }.extend(addresses);
        // Intel's runtime takes a list of USM only along with the flags.
        info.has_flags = (self.kinds != 0 && context.has_unified_memory()) || !info.usm.is_empty();
        info
    }
}

/// The values for `clSetKernelExecInfo`.
#[derive(Default)]
pub struct ExecInfo {
    svm: Vec<u64>,
    usm: Vec<u64>,
    addresses: Vec<u64>,
    has_flags: bool,
}

impl ExecInfo {
    /// Which of a kernel's settings it gives a value, one bit each.
    pub fn settings(&self) -> u32 {
        [!self.svm.is_empty(), !self.usm.is_empty(), !self.addresses.is_empty(), self.has_flags]
            .into_iter()
            .fold(0, |bits, is_set| bits << 1 | u32::from(is_set))
    }
}

/// The work-items of a launch.
pub struct NdRange {
    dimensions: u32,
    offset: Option<[usize; 3]>,
    pub global: Option<[usize; 3]>,
    pub local: Option<[usize; 3]>,
}

impl NdRange {
    pub fn new(
        dimensions: u32,
        offset: Option<[usize; 3]>,
        global: Option<[usize; 3]>,
        local: Option<[usize; 3]>,
    ) -> ClResult<Self> {
        ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
        Ok(Self { dimensions, offset, global, local })
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions as usize
    }

    /// The offset, the global size and the local size.
    fn pointers(&self) -> [*const usize; 3] {
        [&self.offset, &self.global, &self.local]
            .map(|sizes| sizes.as_ref().map_or(null(), |sizes| sizes.as_ptr()))
    }
}

impl Kernel {
    pub fn new(program: &Program, name: &[u8]) -> ClResult<Self> {
        let name = c_string(name)?;
        // SAFETY: the name is terminated.
        create(|code| Ok(unsafe { cl!(clCreateKernel(program.raw(), name.as_ptr(), code)) })).map(Self)
    }

    pub fn all(program: &Program) -> ClResult<Vec<Self>> {
        let mut count = 0;
        // SAFETY: this asks only for the count.
        check(unsafe { cl!(clCreateKernelsInProgram(program.raw(), 0, null_mut(), &mut count)) })?;
        let mut kernels = vec![null_mut(); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` kernels.
            check(unsafe {
                cl!(clCreateKernelsInProgram(program.raw(), count, kernels.as_mut_ptr(), null_mut()))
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
        // The input and the output are each a few `size_t`, and these arrays are aligned for them.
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

    pub fn suggested_local_size(&self, queue: &Queue, range: &NdRange) -> ClResult<Vec<u8>> {
        type Suggest = unsafe extern "C" fn(
            cl_command_queue,
            cl_kernel,
            u32,
            *const usize,
            *const usize,
            *mut usize,
        ) -> cl_int;
        // SAFETY: the extension gives the function this type.
        let suggest: Suggest =
            unsafe { extension(queue.device.platform, c"clGetKernelSuggestedLocalWorkSizeKHR") }?;
        let ([offset, global, _], mut local) = (range.pointers(), [0usize; 3]);
        // SAFETY: a range has at most three dimensions.
        check(unsafe { suggest(queue.raw(), self.0, range.dimensions, offset, global, local.as_mut_ptr()) })?;
        Ok(local[..range.dimensions as usize].iter().flat_map(|size| size.to_le_bytes()).collect())
    }

    pub fn launch(&self, queue: &Queue, range: &NdRange, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let (on, dimensions, [offset, global, local]) = (queue.raw(), range.dimensions, range.pointers());
        args.enqueue(|n, waits, event| {
            // SAFETY: a range has at most three dimensions.
            Ok(unsafe {
                cl!(clEnqueueNDRangeKernel(on, self.0, dimensions, offset, global, local, n, waits, event))
            })
        })
    }

    pub fn set_argument(&mut self, index: u32, argument: &Argument) -> ClResult {
        let handle = match argument {
            Argument::Memory(memory) => memory.raw(),
            Argument::Sampler(sampler) => sampler.0,
            Argument::Queue(queue) => queue.raw(),
            Argument::Accelerator(accelerator) => accelerator.address as _,
            _ => null_mut(),
        };
        let (size, value) = match argument {
            Argument::Svm(slab, address) | Argument::Usm(_, Some(slab), address) => {
                slab.pointer(*address, 0)?;
                return if slab.backing.is_unified() {
                    self.set_usm(slab.context(), index, *address)
                } else {
                    self.set_svm(index, *address)
                };
            }
            Argument::Usm(context, None, address) if context.has_unified_memory() => {
                return self.set_usm(context, index, *address);
            }
            Argument::DeviceAddress(context, address) if context.has_device_addresses() => {
                // SAFETY: the extension takes any address, and follows none.
                return check(unsafe { context.function(|all| all.set_address)?(self.0, index, *address) });
            }
            // Both extensions take an address that leads nowhere, which SVM need not.
            Argument::Usm(_, None, address) => return self.set_svm_or_null(index, *address),
            Argument::DeviceAddress(_, address) => return self.set_svm_or_null(index, *address as usize),
            Argument::Data(bytes) => (bytes.len(), list(bytes).cast()),
            Argument::Local(size) => (*size, null()),
            Argument::Null => (size_of::<cl_mem>(), null()),
            _ => (size_of_val(&handle), (&raw const handle).cast()),
        };
        // SAFETY: `value` is null or `size` bytes, which the driver copies.
        check(unsafe { cl!(clSetKernelArg(self.0, index, size, value)) })
    }

    fn set_svm(&mut self, index: u32, address: usize) -> ClResult {
        // SAFETY: the driver does not follow the pointer.
        check(unsafe { cl!(clSetKernelArgSVMPointer(self.0, index, address as _)) })
    }

    fn set_svm_or_null(&mut self, index: u32, address: usize) -> ClResult {
        self.set_svm(index, address).or_else(|_| self.set_svm(index, 0))
    }

    fn set_usm(&mut self, context: &Context, index: u32, address: usize) -> ClResult {
        // SAFETY: the extension takes any address, and follows none.
        check(unsafe { context.function(|all| all.set_pointer)?(self.0, index, address as _) })
    }

    pub fn set_indirect(&mut self, info: &ExecInfo) -> ClResult {
        self.set_exec_info(CL_KERNEL_EXEC_INFO_SVM_PTRS, &info.svm)?;
        self.set_exec_info(CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, &info.usm)?;
        self.set_exec_info(CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT, &info.addresses)?;
        if info.has_flags {
            // Shared slabs may be host memory to the driver, so all three are set. It refuses a kind that it lacks.
            for name in CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL
                ..=CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL
            {
                let _ = self.set_exec_info(name, &[CL_TRUE]);
            }
        }
        Ok(())
    }

    fn set_exec_info<T>(&mut self, name: u32, values: &[T]) -> ClResult {
        if values.is_empty() {
            return Ok(());
        }
        // SAFETY: the array is passed with its size.
        check(unsafe { cl!(clSetKernelExecInfo(self.0, name, size_of_val(values), values.as_ptr().cast())) })
    }
}
