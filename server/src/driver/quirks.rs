//! Where drivers depart from the specification, or from each other, in ways that the worker must know.
//!
//! Only this module tells one driver from another. An unknown driver gets the defaults, which assume no more
//! than the specification promises. A precaution that costs nothing on other drivers needs no entry here.

mod dialect;

use opencl_sys::*;
use telecl_proto::v1::Answers;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quirks {
    /// NVIDIA's driver fails to build a kernel without arguments if it is asked for argument info, and its
    /// `clSetKernelArg` does not tell pointers apart. Its binaries are PTX, which declares the parameters.
    pub parameters_are_in_ptx: bool,
    /// NVIDIA's driver reports a work-group size of 256 for every kernel, and runs larger groups.
    pub understates_work_group_size: bool,
    /// NVIDIA's driver wants a whole row or slice after a rectangle's origin to fit in the buffer, even where the
    /// rectangle ends sooner. The same origin passes if it is given with one row and one slice fewer, and more bytes.
    pub rounds_rectangles_up: bool,
    /// On NVIDIA's driver, the event of a launch, a fill or a marker may not complete until the running kernels of
    /// other queues have ended. That of a barrier or a transfer completes at once, but a barrier's has no profiling times.
    pub completes_events_late: bool,
    /// On NVIDIA's driver, pinning waits for all running kernels, and the calls of every other thread wait with it. It
    /// leaves the memory's bytes alone, so it can be put off until after the memory has come into use.
    pub pins_after_kernels: bool,
    /// NVIDIA's driver keeps a fixed number of `printf` calls for each launch, however little they print: 33,792 on an
    /// H200, which reports room for 1 MiB. The rest are lost.
    pub limits_printf_calls: bool,
    /// NVIDIA's driver copies between a buffer and a 1D image array only in the array's first layer.
    pub copies_only_first_layer: bool,
    /// PoCL has argument info only for a build with `-cl-kernel-arg-info`, or with no options at all. The
    /// worker always adds that option, so it hides the info where the program would have had none.
    pub withholds_argument_info: bool,
    /// NVIDIA's driver, Rusticl and Oclgrind may give kernels for a binary that has not been built. The build
    /// status does not show this: Intel's CPU runtime also reports success then, and crashes if it is asked.
    pub offers_unbuilt_binaries: bool,
    /// Intel's GPU runtime lists a program's kernels only from its first device, so it lists none after a build
    /// for other devices alone. It still makes each kernel by name.
    pub lists_first_devices_kernels: bool,
    /// Oclgrind finds a call of an undefined function only when it makes the kernel. `clCreateKernel` then
    /// fails, but `clCreateKernelsInProgram` gives an object that crashes when it is used.
    pub lists_broken_kernels: bool,
    /// On Intel's CPU runtime, `clCreateKernelsInProgram` fails unless the program is built for all of its devices.
    pub lists_only_whole_builds: bool,
    /// If a buffer lies over SVM, Intel's CPU runtime counts a sub-buffer's origin from the start of the allocation.
    pub misplaces_sub_buffers_of_svm: bool,
    /// NVIDIA's driver counts a fill's repeats of its pattern in a signed 32-bit number, from the start of the buffer.
    /// Past that it hangs, faults or fills the wrong bytes. Every device but a CPU is treated as having this fault.
    pub overflows_in_long_fills: bool,
    /// NVIDIA's driver reserves the addresses of SVM in aligned units of this size, and keeps them after a free.
    pub svm_address_unit: Option<usize>,
}

impl Quirks {
    /// Tells the driver from a device's answers. A vendor's name would not do, since PoCL and Rusticl give the hardware's.
    pub(super) fn of(device: &Answers, platform_name: &str) -> Self {
        let (version, is_cpu) =
            (device.text(CL_DEVICE_VERSION), device.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU != 0);
        let base = Self { overflows_in_long_fills: !is_cpu, ..Self::default() };
        if device.has_extension("cl_nv_compiler_options") {
            Self {
                parameters_are_in_ptx: true,
                understates_work_group_size: true,
                rounds_rectangles_up: true,
                completes_events_late: true,
                pins_after_kernels: true,
                limits_printf_calls: true,
                copies_only_first_layer: true,
                svm_address_unit: Some(32 << 20),
                offers_unbuilt_binaries: true,
                ..base
            }
        } else if version.contains("PoCL") {
            Self { withholds_argument_info: true, ..base }
        } else if version.contains(" NEO") {
            Self { lists_first_devices_kernels: true, ..base }
        } else if platform_name.starts_with("Intel(R)") {
            Self { lists_only_whole_builds: true, misplaces_sub_buffers_of_svm: true, ..base }
        } else if platform_name == "Oclgrind" {
            Self { offers_unbuilt_binaries: true, lists_broken_kernels: true, ..base }
        } else if platform_name == "rusticl" {
            Self { offers_unbuilt_binaries: true, ..base }
        } else {
            base
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_fills_are_split_on_every_device_but_a_cpu_whatever_its_driver() {
        for platform in ["rusticl", "unknown"] {
            for kind in [CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR] {
                let mut device = Answers::default();
                device.set(CL_DEVICE_TYPE, kind.to_le_bytes().to_vec());
                assert_eq!(Quirks::of(&device, platform).overflows_in_long_fills, kind != CL_DEVICE_TYPE_CPU);
            }
        }
    }
}
