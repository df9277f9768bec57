//! Who owns a file and who may use it, in the text form of security descriptors (SDDL).

use std::ffi::c_void;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{HANDLE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSecurityDescriptorToStringSecurityDescriptorW, ConvertSidToStringSidW,
    ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetFileSecurityW, GetTokenInformation, OWNER_SECURITY_INFORMATION,
    PROTECTED_DACL_SECURITY_INFORMATION, SetFileSecurityW, TokenUser,
};

/// The administrators and the system, who can read any file whatever it says.
const ALMIGHTY: [&str; 3] = ["BA", "SY", "LA"];

/// What `GetCurrentProcessToken` gives.
const OWN_TOKEN: HANDLE = -4isize as _;

/// Memory that Windows has allocated for an answer.
struct Answer(*mut c_void);

impl Answer {
    /// `call` must put memory from `LocalAlloc` in its argument, or fail with 0.
    fn of<T>(call: impl FnOnce(&mut *mut T) -> i32) -> io::Result<Self> {
        let mut answer = null_mut();
        check(call(&mut answer)).map(|()| Self(answer.cast()))
    }

    /// # Safety
    /// The answer is UTF-16 text that ends in a zero.
    unsafe fn text(&self) -> String {
        // SAFETY: the caller vouches for the text.
        let len = unsafe { libc::wcslen(self.0.cast()) };
        // SAFETY: it has that length.
        String::from_utf16_lossy(unsafe { std::slice::from_raw_parts(self.0.cast(), len) })
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: the memory is from `LocalAlloc`, and this value owns it.
        unsafe { LocalFree(self.0) };
    }
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn wide(text: impl AsRef<Path>) -> Vec<u16> {
    text.as_ref().as_os_str().encode_wide().chain([0]).collect()
}

fn own_sid() -> io::Result<String> {
    // The answer starts with a pointer to the SID, which follows it and has at most 68 bytes.
    let mut user = [null_mut::<c_void>(); 16];
    let size = size_of_val(&user) as u32;
    // SAFETY: the buffer has that size, and is aligned for pointers.
    check(unsafe { GetTokenInformation(OWN_TOKEN, TokenUser, user.as_mut_ptr().cast(), size, &mut 0) })?;
    // SAFETY: the pointer leads to the SID in the buffer.
    let sid = Answer::of(|text| unsafe { ConvertSidToStringSidW(user[0], text) })?;
    // SAFETY: that call gives text.
    Ok(unsafe { sid.text() })
}

fn describe(path: &Path, part: u32) -> io::Result<String> {
    // A list of rights has at most 64 KiB.
    let mut buffer = vec![0u64; 9 << 10];
    let (size, found) = (size_of_val(&buffer[..]) as u32, buffer.as_mut_ptr().cast());
    // SAFETY: the name ends in a zero, and the buffer has that size.
    check(unsafe { GetFileSecurityW(wide(path).as_ptr(), part, found, size, &mut 0) })?;
    // SAFETY: the buffer now holds a descriptor.
    let text = Answer::of(|text| unsafe {
        ConvertSecurityDescriptorToStringSecurityDescriptorW(found, SDDL_REVISION_1, part, text, null_mut())
    })?;
    // SAFETY: that call gives text.
    Ok(unsafe { text.text() })
}

/// Leaves this user alone with rights to a file, or to a folder and all that is later made in it.
pub fn keep_to_user(path: &Path) -> io::Result<()> {
    let inherited = if path.is_dir() { "OICI" } else { "" };
    let text = wide(format!("D:P(A;{inherited};FA;;;{})", own_sid()?));
    // SAFETY: the text ends in a zero.
    let rights = Answer::of(|rights| unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            rights,
            null_mut(),
        )
    })?;
    let part = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: the name ends in a zero, and that call has given a descriptor.
    check(unsafe { SetFileSecurityW(wide(path).as_ptr(), part, rights.0) })
}

pub fn has_other_users(path: &Path) -> io::Result<bool> {
    let (rights, own) = (describe(path, DACL_SECURITY_INFORMATION)?, own_sid()?);
    let grants = rights.split(['(', ')']).filter(|entry| entry.starts_with("A;"));
    Ok(grants.filter_map(|entry| entry.split(';').nth(5)).any(|who| who != own && !ALMIGHTY.contains(&who)))
}

/// Whether a file is this user's or the administrators'.
pub fn has_trusted_owner(path: &Path) -> io::Result<bool> {
    let owner = describe(path, OWNER_SECURITY_INFORMATION)?;
    let owner = owner.trim_start_matches("O:");
    Ok(ALMIGHTY.contains(&owner) || owner == own_sid()?)
}
