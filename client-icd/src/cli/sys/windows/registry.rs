//! Naming the library where Khronos's loader looks for drivers: in the machine's registry, or in a variable.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use telecl::setup;
use telecl_cli::checkup::Checkup;
use windows_registry::{CURRENT_USER, Key, LOCAL_MACHINE};

use crate::output::complain;
use crate::{library, loader};

/// Each value of this key is named for a driver's library, and is 0 if that is to be loaded.
const VENDORS: &str = r"SOFTWARE\Khronos\OpenCL\Vendors";
/// A list of more drivers. The loader has no key for one user, and ignores this in a program that runs as administrator.
pub const VARIABLE: &str = "OCL_ICD_FILENAMES";
const MACHINES_VARIABLES: &str = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment";

#[derive(Args)]
#[group(multiple = false)]
pub struct Scope {
    /// For this user, from the next sign-in on [default, except for an administrator]
    #[arg(long)]
    user: bool,
    /// For all users, in the registry [default for an administrator]
    #[arg(long)]
    system: bool,
}

impl Scope {
    /// Registers `library` in place of any other copy. Returns where that is, and whether there was one.
    fn register(&self, library: Option<&str>) -> Result<(String, bool)> {
        match (!self.user).then(|| LOCAL_MACHINE.create(VENDORS)) {
            Some(Ok(key)) => Ok((format!(r"HKLM\{VENDORS}"), register_for_all(&key, library)?)),
            Some(Err(error)) if self.system => {
                Err(error).context("cannot write in the registry (run it as administrator, or use --user)")
            }
            _ => {
                Ok((format!("this user's {VARIABLE}, from the next sign-in on"), register_for_user(library)?))
            }
        }
    }
}

/// Whether this process runs as administrator.
pub fn is_elevated() -> bool {
    LOCAL_MACHINE.options().write().open("SOFTWARE").is_ok()
}

fn is_telecl(library: &str) -> bool {
    Path::new(library).file_name().is_some_and(|name| name.eq_ignore_ascii_case("telecl.dll"))
}

fn copies_in(key: &Key) -> Vec<String> {
    key.values().into_iter().flatten().map(|(name, _)| name).filter(|name| is_telecl(name)).collect()
}

/// The copies of the library that the loader finds in the registry.
pub fn enabled_for_all() -> Vec<String> {
    let Ok(key) = LOCAL_MACHINE.open(VENDORS) else { return Vec::new() };
    copies_in(&key).into_iter().filter(|copy| key.get_u32(copy).is_ok_and(|value| value == 0)).collect()
}

fn register_for_all(key: &Key, library: Option<&str>) -> Result<bool> {
    let copies = copies_in(key);
    copies.iter().try_for_each(|copy| key.remove_value(copy))?;
    library.map(|library| key.set_u32(library, 0)).transpose()?;
    Ok(!copies.is_empty())
}

fn register_for_user(library: Option<&str>) -> Result<bool> {
    let key = CURRENT_USER.create("Environment")?;
    // A user's variable takes the place of the machine's.
    let machines =
        LOCAL_MACHINE.open(MACHINES_VARIABLES).and_then(|key| key.get_string(VARIABLE)).unwrap_or_default();
    let before = key.get_string(VARIABLE).unwrap_or_else(|_| machines.clone());
    let others = before.split(';').filter(|other| !other.is_empty() && !is_telecl(other));
    match Vec::from_iter(others.chain(library)).join(";") {
        after if after == before => {}
        after if after == machines => key.remove_value(VARIABLE)?,
        after => key.set_expand_string(VARIABLE, after)?,
    }
    Ok(before.split(';').any(is_telecl))
}

/// Khronos's loader reads names in the system's code page, which has few letters but those of ASCII.
pub fn name_for_loader(library: &Path) -> String {
    let folder = library.parent().filter(|folder| !folder.as_os_str().is_ascii());
    let short = folder.and_then(|folder| Some(setup::short_path(folder).ok()?.join(library.file_name()?)));
    short.as_deref().unwrap_or(library).display().to_string()
}

pub fn install(scope: &Scope) -> Result<()> {
    let library = library::find()?;
    let name = name_for_loader(&library);
    let (place, _) = scope.register(Some(&name))?;
    println!("Named {name} in {place}.");
    if !name.is_ascii() {
        complain(
            "the loader finds nothing in a folder whose name the system's code page lacks: one in ASCII is safe",
        );
    }
    if loader::substitute(&library).is_some() {
        println!(
            "This machine has no OpenCL.dll, so programs that do not bring one still need `telecl run`."
        );
    }
    Ok(())
}

pub fn uninstall(scope: &Scope) -> Result<()> {
    let for_user =
        (!scope.user && !scope.system && is_elevated()).then_some(Scope { user: true, system: false });
    for scope in [scope].into_iter().chain(&for_user) {
        let (place, was_there) = scope.register(None)?;
        println!("TeleCL is {} in {place}.", if was_there { "no longer" } else { "not" });
    }
    Ok(())
}

pub fn check_registration(checkup: &mut Checkup, library: Option<&Path>) {
    let mut copies = enabled_for_all();
    let listed = env::var(VARIABLE).unwrap_or_default();
    copies.extend(listed.split(';').filter(|name| is_telecl(name)).map(String::from));
    if copies.is_empty() {
        checkup
            .note("registry", "programs need `telecl run`, until you run `telecl install` and sign in again");
    }
    for named in copies {
        match setup::real_path(Path::new(&named)) {
            Err(_) => checkup.fail("registry", format_args!("{named} is not there: run `telecl install`")),
            Ok(found) if library.is_some_and(|own| own != found && name_for_loader(own) != named) => checkup
                .note(
                    "registry",
                    format_args!("it names another copy, {named}: `telecl install` names this one"),
                ),
            Ok(_) => checkup.pass("registry", named),
        }
    }
}
