//! Cutting a driver's answers down to what TeleCL forwards, and to what programs have room for, and adding what the
//! library offers by itself.

use clap::ValueEnum;
use opencl_sys::*;
use telecl_cli::text::cut;
use telecl_proto::answers::{number, until_nul, version_in};
use telecl_proto::queries::{
    DEVICE_ADDRESS, MIPMAPS, SEMAPHORES, UNIFIED_MEMORY, UNIFIED_MEMORY_CAPABILITIES, is_forwarded,
    needs_later_server,
};
use telecl_proto::v1::Answers;

/// The newest OpenCL that the library implements.
const VERSION: (u32, u32) = (3, 1);
const NUMERIC_VERSION: u64 = 3 << 22 | 1 << 12;

/// Version 2 of `cl_khr_icd` is another way for a loader to find functions, which the library does not have.
const ICD_VERSION: u32 = 1 << 22;

/// Programs such as Skia read these strings into arrays of fixed sizes, which include the closing NUL.
const NAME_BYTES: usize = 64;
const DEVICE_VERSION_BYTES: usize = 43;

const UNIFIED_ACCESS: u64 =
    CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL | CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL;

const NAME_SUFFIX: &str = " (TeleCL)";

/// The size of a `cl_name_version`: a 32-bit version, then the name.
const NAME_VERSION_BYTES: usize = 68;

/// These extensions are provisional, so a program must look at their revisions.
const COMMAND_BUFFERS: [(&str, u32); 2] =
    [("cl_khr_command_buffer", 9 << 12 | 8), ("cl_khr_command_buffer_mutable_dispatch", 9 << 12 | 5)];

/// Memory that a kernel reaches without naming it, or by a driver's own address, cannot follow it to another server.
/// Nor can an image's further levels.
const OF_ONE_SERVER: [&str; 4] = [UNIFIED_MEMORY, DEVICE_ADDRESS, MIPMAPS[0], MIPMAPS[1]];

/// What an update may change of a recorded launch.
pub const MUTABLE_FIELDS: u64 = CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR
    | CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR
    | CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR
    | CL_MUTABLE_DISPATCH_ARGUMENTS_KHR
    | CL_MUTABLE_DISPATCH_EXEC_INFO_KHR;

/// The revisions that are offered by emulation.
const EMULATED_USM: u32 = 1 << 22;
const EMULATED_DEVICE_ADDRESS: u32 = 1 << 22 | 2;

/// What a server can make out of coarse-grained SVM.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Emulated {
    FineSvm,
    Usm,
    DeviceAddress,
}

/// What decides, besides its driver, what a platform offers.
#[derive(Clone, Default)]
pub struct Terms {
    pub is_merged: bool,
    /// One of its servers is of release 0.1.0.
    pub has_old_server: bool,
    pub emulated: Vec<Emulated>,
}

impl Terms {
    fn allows(&self, extension: &str) -> bool {
        is_forwarded(extension)
            && !(self.is_merged && OF_ONE_SERVER.contains(&extension))
            && !(self.has_old_server && needs_later_server(extension))
    }

    /// A server of release 0.1.0 cannot choose where its SVM lies, as a merged context needs.
    fn svm_kinds(&self) -> u64 {
        let all = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER;
        if self.is_merged && self.has_old_server { 0 } else { all }
    }
}

pub fn platform(mut info: Answers, terms: &Terms) -> Answers {
    let name = info.text(CL_PLATFORM_NAME);
    set_text(
        &mut info,
        CL_PLATFORM_NAME,
        &format!("{}{NAME_SUFFIX}", fit(&name, NAME_BYTES - NAME_SUFFIX.len())),
    );
    set_text(&mut info, CL_PLATFORM_ICD_SUFFIX_KHR, "TELECL");
    limit_version(&mut info, CL_PLATFORM_VERSION, NAME_BYTES);
    edit_number(&mut info, CL_PLATFORM_NUMERIC_VERSION, |version| version.min(NUMERIC_VERSION));
    limit_extensions(&mut info, CL_PLATFORM_EXTENSIONS, CL_PLATFORM_EXTENSIONS_WITH_VERSION, terms);
    add_semaphore_types(&mut info, CL_PLATFORM_EXTENSIONS, CL_PLATFORM_SEMAPHORE_TYPES_KHR);
    info
}

pub fn device(mut info: Answers, terms: &Terms) -> Answers {
    let name = info.text(CL_DEVICE_NAME);
    set_text(&mut info, CL_DEVICE_NAME, fit(&name, NAME_BYTES));
    limit_version(&mut info, CL_DEVICE_VERSION, DEVICE_VERSION_BYTES);
    limit_version(&mut info, CL_DEVICE_OPENCL_C_VERSION, usize::MAX);
    edit_number(&mut info, CL_DEVICE_NUMERIC_VERSION, |version| version.min(NUMERIC_VERSION));
    edit_entries(&mut info, CL_DEVICE_OPENCL_C_ALL_VERSIONS, |version, _| {
        (u64::from(version) >> 12 <= NUMERIC_VERSION >> 12).then_some(version)
    });
    limit_extensions(&mut info, CL_DEVICE_EXTENSIONS, CL_DEVICE_EXTENSIONS_WITH_VERSION, terms);
    edit_number(&mut info, CL_DEVICE_SVM_CAPABILITIES, |kinds| kinds & terms.svm_kinds());
    // TeleCL makes memory consistent only at synchronisation points, and only memory that it has allocated.
    for name in UNIFIED_MEMORY_CAPABILITIES {
        let is_kept = name != CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL && terms.allows(UNIFIED_MEMORY);
        let kept = if is_kept { UNIFIED_ACCESS } else { 0 };
        edit_number(&mut info, name, |access| access & kept);
    }
    edit_number(&mut info, CL_DEVICE_HOST_UNIFIED_MEMORY, |_| CL_FALSE.into());
    limit_free_memory(&mut info);
    limit_queue_families(&mut info);
    add_semaphore_types(&mut info, CL_DEVICE_EXTENSIONS, CL_DEVICE_SEMAPHORE_TYPES_KHR);
    if version_in(&info.text(CL_DEVICE_VERSION)) >= (1, 2) {
        add_command_buffers(&mut info);
    }
    if info.number(CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0
        && !terms.has_old_server
    {
        terms.emulated.iter().for_each(|&what| emulate(&mut info, what, terms));
    }
    info
}

fn emulate(info: &mut Answers, what: Emulated, terms: &Terms) {
    let lacks = |extension| terms.allows(extension) && !info.has_extension(extension);
    match what {
        Emulated::FineSvm => {
            edit_number(info, CL_DEVICE_SVM_CAPABILITIES, |kinds| kinds | CL_DEVICE_SVM_FINE_GRAIN_BUFFER)
        }
        Emulated::Usm if lacks(UNIFIED_MEMORY) => {
            add_extension(info, UNIFIED_MEMORY, EMULATED_USM);
            for name in UNIFIED_MEMORY_CAPABILITIES {
                let is_left_out = [
                    CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL,
                    CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL,
                ]
                .contains(&name);
                info.set(name, if is_left_out { 0 } else { UNIFIED_ACCESS }.to_le_bytes().to_vec());
            }
        }
        Emulated::DeviceAddress if lacks(DEVICE_ADDRESS) => {
            add_extension(info, DEVICE_ADDRESS, EMULATED_DEVICE_ADDRESS)
        }
        Emulated::Usm | Emulated::DeviceAddress => {}
    }
}

fn add_command_buffers(info: &mut Answers) {
    COMMAND_BUFFERS.into_iter().for_each(|(name, version)| add_extension(info, name, version));
    let mut abilities =
        CL_COMMAND_BUFFER_CAPABILITY_KERNEL_PRINTF_KHR | CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR;
    if info.number(CL_DEVICE_MAX_ON_DEVICE_QUEUES) != 0 {
        abilities |= CL_COMMAND_BUFFER_CAPABILITY_DEVICE_SIDE_ENQUEUE_KHR;
    }
    for (name, value) in [
        (CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR, abilities),
        (
            CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR,
            info.number(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES),
        ),
        (CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR, 0),
        (CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR, MUTABLE_FIELDS),
    ] {
        info.set(name, value.to_le_bytes().to_vec());
    }
}

fn add_extension(info: &mut Answers, name: &str, version: u32) {
    let names = format!("{} {name}", info.text(CL_DEVICE_EXTENSIONS));
    set_text(info, CL_DEVICE_EXTENSIONS, names.trim_start());
    if let Ok(entries) = info.get(CL_DEVICE_EXTENSIONS_WITH_VERSION) {
        let mut entry = [&version.to_le_bytes(), name.as_bytes()].concat();
        entry.resize(NAME_VERSION_BYTES, 0);
        info.set(CL_DEVICE_EXTENSIONS_WITH_VERSION, [&entries[..], &entry].concat());
    }
}

/// Where the driver has semaphores, the library offers its own.
fn add_semaphore_types(info: &mut Answers, extensions: u32, types: u32) {
    if info.text(extensions).split(' ').any(|name| name == SEMAPHORES) {
        info.set(types, CL_SEMAPHORE_TYPE_BINARY_KHR.to_le_bytes().to_vec());
    }
}

/// The worker turns some commands into others, so only the first families are offered, which can run all.
fn limit_queue_families(info: &mut Answers) {
    if let Ok(all) = info.get(CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL) {
        let capabilities = std::mem::offset_of!(cl_queue_family_properties_intel, capabilities);
        let families = all.chunks_exact(size_of::<cl_queue_family_properties_intel>());
        let kept =
            families.take_while(|it| number(&it[capabilities..]) == CL_QUEUE_DEFAULT_CAPABILITIES_INTEL);
        info.set(CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL, kept.flatten().copied().collect::<Vec<_>>());
    }
}

/// The server has cut the device's size down to the quota, and no more than that can be free.
fn limit_free_memory(info: &mut Answers) {
    let (free_kib, most) =
        (info.sizes(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD), info.number(CL_DEVICE_GLOBAL_MEM_SIZE) >> 10);
    if !free_kib.is_empty() {
        let limited = free_kib.into_iter().flat_map(|kib| kib.min(most).to_le_bytes());
        info.set(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, limited.collect::<Vec<_>>());
    }
}

/// Returns as much of `text` as fits in `bytes`, with room for a closing NUL.
fn fit(text: &str, bytes: usize) -> &str {
    cut(text, bytes - 1)
}

fn set_text(info: &mut Answers, name: u32, text: &str) {
    info.set(name, [text.as_bytes(), &[0]].concat());
}

/// Changes a numeric answer and keeps its width. If the driver gave an error, that stays.
fn edit_number(info: &mut Answers, name: u32, edit: impl FnOnce(u64) -> u64) {
    if let Ok(value) = info.get(name) {
        info.set(name, edit(number(&value)).to_le_bytes()[..value.len().min(8)].to_vec());
    }
}

fn limit_version(info: &mut Answers, name: u32, bytes: usize) {
    if info.get(name).is_err() {
        return;
    }
    let mut text = info.text(name);
    let (major, minor) = version_in(&text);
    if (major, minor) > VERSION {
        text = text.replacen(&format!("{major}.{minor}"), &format!("{}.{}", VERSION.0, VERSION.1), 1);
    }
    // Programs look for the versions of components, as hashcat does for PoCL's LLVM, so the fields
    // without a number are dropped first.
    if text.len() >= bytes {
        text = text
            .split(',')
            .filter(|field| field.contains(|c: char| c.is_ascii_digit()))
            .collect::<Vec<_>>()
            .join(",");
    }
    set_text(info, name, fit(&text, bytes));
}

fn limit_extensions(info: &mut Answers, names: u32, with_versions: u32, terms: &Terms) {
    let text = info.text(names);
    set_text(
        info,
        names,
        &text.split_whitespace().filter(|name| terms.allows(name)).collect::<Vec<_>>().join(" "),
    );
    edit_entries(info, with_versions, |version, name| match str::from_utf8(name).ok()? {
        "cl_khr_icd" => Some(version.min(ICD_VERSION)),
        name => terms.allows(name).then_some(version),
    });
}

/// Changes a list of `cl_name_version`. `edit` gives an entry's new version, or `None` to leave it out.
fn edit_entries(info: &mut Answers, name: u32, edit: impl Fn(u32, &[u8]) -> Option<u32>) {
    if let Ok(entries) = info.get(name) {
        let kept = entries.chunks_exact(NAME_VERSION_BYTES).filter_map(|entry| {
            let (version, name) = entry.split_at(4);
            Some([&edit(number(version) as u32, until_nul(name))?.to_le_bytes(), name].concat())
        });
        info.set(name, kept.flatten().collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown_version(version: &str) -> String {
        let mut info = Answers::default();
        set_text(&mut info, CL_PLATFORM_VERSION, version);
        platform(info, &Terms::default()).text(CL_PLATFORM_VERSION)
    }

    #[test]
    fn a_long_version_keeps_its_numbers() {
        let shown =
            shown_version("OpenCL 3.0 PoCL 7.1  Linux, Release, RELOC, SPIR-V, LLVM 19.1.7, SLEEF, DISTRO");
        assert_eq!(shown, "OpenCL 3.0 PoCL 7.1  Linux, LLVM 19.1.7");
    }

    #[test]
    fn only_a_newer_version_is_lowered() {
        assert_eq!(shown_version("OpenCL 3.2 LINUX"), "OpenCL 3.1 LINUX");
        assert_eq!(shown_version("OpenCL 1.2 CUDA 3.2"), "OpenCL 1.2 CUDA 3.2");
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(fit("aéé", 5), "aé");
    }
}
