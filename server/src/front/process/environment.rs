//! Which of the server's environment variables reach its drivers. The others may hold secrets.

use std::env;
use std::ffi::{OsStr, OsString};

/// The prefixes of the variables that ICD loaders, drivers and their compilers read.
const DRIVER_PREFIXES: &str = "
    PATH LANG LC_ TZ LD_ MALLOC_ GLIBC_TUNABLES RUST_BACKTRACE TELECL_SCAN OCL_ OPENCL_ CL_
    POCL_ HWLOC_ OMP_ KMP_ TBB_ OCLGRIND_
    CUDA_ NVIDIA_ __NV __GL
    ROC_ ROCM_ ROCR_ HSA_ HSAKMT_ HIP_ AMD_ AMDGPU_ GPU_ DEBUG_CLR_
    INTEL_ NEO IGC_ ZE_ ZES_ ZET_ ZEX_ Override cl_cache_
    RUSTICL_ MESA_ GALLIUM_ GALLIVM_ LP_ NIR_ CLC_ CLOVER_ DRI_PRIME RADEON_ RADV_ ACO_ R600_ IRIS_ NOUVEAU_
    NVK_ ZINK_ PAN_ FD_MESA_ ASAHI_ V3D_ MALI_ CLVK_ VK_
";

/// If one of these is set, Intel's GPU runtime reads hundreds of debug keys, whose names are in CamelCase.
const INTEL_DEBUG_SWITCHES: [&str; 2] = ["NEOReadDebugKeys", "NEO_NEOReadDebugKeys"];

/// The prefixes of the variables that shells, service managers and the server itself set. Drivers do not get these
/// either, but `withheld` does not list them.
const COMMON_PREFIXES: &str = "
    _ HOME USER LOGNAME SHELL SHLVL PWD OLDPWD TERM COLORTERM TMP HOSTNAME MAIL EDITOR PAGER LESS LS_COLORS DISPLAY
    XDG_ SSH_ SUDO_ DBUS_ SYSTEMD_ INVOCATION_ID JOURNAL_STREAM STATE_DIRECTORY RUNTIME_DIRECTORY MEMORY_PRESSURE_
    KUBERNETES_ NODE container TELECL
";

fn starts_with_any(name: &OsStr, prefixes: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn is_camel_case(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.first().is_some_and(u8::is_ascii_uppercase)
        && name.iter().any(u8::is_ascii_lowercase)
        && name.iter().all(u8::is_ascii_alphanumeric)
}

fn is_passed(name: &OsStr, wanted: &[String]) -> bool {
    starts_with_any(name, DRIVER_PREFIXES)
        || wanted.iter().any(|wanted| name == wanted.as_str())
        || (is_camel_case(name) && INTEL_DEBUG_SWITCHES.iter().any(|switch| env::var_os(switch).is_some()))
}

/// The variables for a process that loads a driver. `wanted` is the setting `sandbox_env`.
pub fn passed(wanted: &[String]) -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| is_passed(name, wanted))
}

/// A sentence that names the variables which drivers do not get, in case one of them was meant for a driver.
pub fn withheld(wanted: &[String]) -> Option<String> {
    let mut names: Vec<_> = env::vars_os()
        .filter(|(name, _)| !is_passed(name, wanted) && !starts_with_any(name, COMMON_PREFIXES))
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .collect();
    names.sort();
    (!names.is_empty()).then(|| {
        format!("drivers do not get these variables, unless sandbox_env names them: {}", names.join(" "))
    })
}
