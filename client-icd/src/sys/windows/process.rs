//! Identifying this process, and proving that another process of the same machine is dead. In any doubt, a process
//! counts as alive.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};

use telecl_proto::v1::{ClientProcess, Id, ProcessId};
use windows_registry::CURRENT_USER;
use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, FILETIME, WAIT_OBJECT_0};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, WaitForSingleObject,
};

pub fn own() -> Option<ClientProcess> {
    let pid = std::process::id();
    let id = ProcessId { pid, started: started(&open(pid).ok()?)?, image: 0 };
    Some(ClientProcess { scope: boot()?, id: Some(id) })
}

/// A random name for this boot of this machine. It is in a volatile key, so no copy of the disk has it.
fn boot() -> Option<String> {
    let key = CURRENT_USER.options().read().write().create().volatile().open(r"Software\TeleCL-boot").ok()?;
    key.get_string("id").ok().or_else(|| {
        let id = Id::random().to_string();
        key.set_string("id", &id).ok().map(|()| id)
    })
}

pub fn host_name() -> Option<String> {
    std::env::var("COMPUTERNAME").ok()
}

/// Whether a process is certainly dead. It must have the same `scope` as this one.
pub fn has_exited(process: &ProcessId) -> bool {
    match open(process.pid) {
        Ok(found) => {
            // SAFETY: the handle is open, and the call does not wait.
            let has_ended = unsafe { WaitForSingleObject(found.as_raw_handle(), 0) } == WAIT_OBJECT_0;
            has_ended || started(&found).is_some_and(|time| time != process.started)
        }
        Err(error) => process.pid != 0 && error.raw_os_error() == Some(ERROR_INVALID_PARAMETER as i32),
    }
}

fn open(pid: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the call takes only numbers.
    let opened = unsafe { OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE, 0, pid) };
    // SAFETY: it is null, or a new handle that nothing else owns.
    unsafe { HandleOrNull::from_raw_handle(opened) }.try_into().map_err(|_| io::Error::last_os_error())
}

fn started(process: &OwnedHandle) -> Option<u64> {
    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open, and the call writes only the four times.
    let is_known =
        unsafe { GetProcessTimes(process.as_raw_handle(), &mut created, &mut ended, &mut kernel, &mut user) }
            != 0;
    is_known.then_some(u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime))
}
