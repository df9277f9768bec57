//! `telecl doctor`: checks each step from this machine to a kernel on a server.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use clap::ArgMatches;
use opencl_sys::CL_DEVICE_MAX_MEM_ALLOC_SIZE;
use prost::Message;
use telecl::condition;
use telecl::farm::{self, Entry, Listed};
use telecl::settings::{PlatformName, Settings};
use telecl::setup::{HOW_TO_HIDE, is_readable_by_others};
use telecl::transport::{Fault, Url};
use telecl_cli::checkup::Checkup;
use telecl_cli::sys::{LOADER, NO_LOADER};
use telecl_proto::v1::{Claims, DeviceLoad};

use crate::output::NO_SERVERS;
use crate::{library, loader, probe, run, sys};

/// A URL's name may lead to many servers. At most this many of their failures are shown.
const SHOWN: usize = 5;

/// The doctor points out an invite that expires within this time.
const SOON: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn run(flags: &ArgMatches) -> ExitCode {
    let mut checkup = Checkup::default();
    let can_run = check_machine(&mut checkup);
    Settings::misspelt_variables().into_iter().for_each(|warning| checkup.fail("settings", warning));
    let loaded = Settings::load(Some(flags)).map_err(anyhow::Error::from);
    let loaded =
        loaded.and_then(
            |settings| if settings.servers.is_empty() { Err(anyhow!(NO_SERVERS)) } else { Ok(settings) },
        );
    if let Some(settings) = checkup.needs("settings", loaded) {
        check_files(&mut checkup, &settings);
        let entries = checkup.needs("connection", farm::list(&settings)).unwrap_or_default();
        entries.iter().for_each(|entry| check_entry(&mut checkup, entry));
        let mut listed: Vec<_> = entries.into_iter().flat_map(|entry| entry.listed).collect();
        if let Some(waiting) = waiting_for_full(&listed, &settings) {
            checkup.note("devices", format_args!("all are full or draining{waiting}, so no kernel is tried: `telecl devices` shows the load"));
            return checkup.status();
        }
        let matched = checkup.needs("devices", farm::keep_matching(&mut listed, &settings.conditions));
        if can_run && matched.is_some() && !listed.is_empty() {
            checkup.needs("kernel", run_probe(flags));
        }
    }
    checkup.status()
}

/// If devices fit, and none of them has room, this says how many programs are waiting.
fn waiting_for_full(listed: &[Listed], Settings { conditions, .. }: &Settings) -> Option<String> {
    let loads: Vec<_> =
        listed.iter().flat_map(|one| condition::matching(conditions, &one.inventory)).collect();
    let devices = listed.iter().flat_map(|one| condition::devices(&one.inventory));
    let largest = devices.map(|(_, info, _)| info.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)).min().unwrap_or(0);
    let needed = condition::memory(conditions).max(probe::bytes_needed(largest));
    let is_full = |load: &&DeviceLoad| !load.is_failing && (load.is_full || load.memory_free < needed);
    (!loads.is_empty() && loads.iter().all(is_full)).then(|| farm::waiting(loads))
}

/// Returns whether a program could load the library.
fn check_machine(checkup: &mut Checkup) -> bool {
    let library = library::find();
    let loader = match library.as_deref().ok().and_then(loader::own) {
        _ if probe::has_loader() => Ok(LOADER.into()),
        Some(own) => Ok(format!("the system has none, so `telecl run` gives programs {}", own.display())),
        None => Err(NO_LOADER),
    };
    let loader = checkup.needs("loader", loader).inspect(|found| checkup.pass("loader", found));
    let library = checkup.needs("library", library);
    if let Some(library) = &library {
        checkup.pass("library", library.display());
        checkup.pass(
            "programs",
            "64-bit only: a 32-bit program cannot load the library, and so gets no platform",
        );
    }
    sys::check_registration(checkup, library.as_deref());
    loader.and(library).is_some()
}

fn check_files(checkup: &mut Checkup, settings: &Settings) {
    let paths = settings.file.paths();
    let files: String = paths.iter().map(|path| format!(", with {}", path.display())).collect();
    checkup.pass("settings", format_args!("{} URL(s){files}", settings.servers.len()));
    if !paths.is_empty() && std::env::var_os("TELECL_SERVERS").is_some() {
        checkup.note("settings", "TELECL_SERVERS is set, and overrides the file's servers");
    }
    if settings.platform_name == PlatformName::Marked {
        checkup.pass(
            "platform name",
            "it ends in (TeleCL). For programs that compare it, as PyOpenCL and miners do, set platform_name = \"driver\"",
        );
    }
    for path in paths {
        let has_invite =
            std::fs::read_to_string(&path).is_ok_and(|text| text.contains(telecl_proto::invite::SCHEME));
        if has_invite && is_readable_by_others(&path) {
            checkup.note(
                "settings",
                format_args!("other users can read the invite in {}: {HOW_TO_HIDE}", path.display()),
            );
        }
    }
}

fn check_entry(checkup: &mut Checkup, entry: &Entry) {
    if let Some(Listed { front, inventory }) = entry.listed.first() {
        let (count, url) = (entry.listed.len(), &front.url);
        checkup.pass("name", format_args!("{url} leads to {} server(s)", count + entry.failures.len()));
        checkup.pass("connection", format_args!("{count} answered, the first at {}", front.target));
        check_trust(checkup, url);
        let mut releases: Vec<_> = entry.listed.iter().map(|one| one.inventory.release.as_str()).collect();
        releases.sort();
        releases.dedup();
        let (own, theirs) = (env!("CARGO_PKG_VERSION"), releases.join(" and "));
        checkup
            .pass("versions", format_args!("client {own}, server {theirs}, protocol {}", inventory.version));
        if entry.listed.iter().all(|one| one.inventory.platforms.is_empty()) {
            checkup.fail("devices", "this identity's quota has no device: ask the server's operator");
        }
    }
    for error in entry.failures.iter().take(SHOWN) {
        let check = match error.fault {
            Fault::Url => "settings",
            Fault::Name => "name",
            Fault::Connection | Fault::Dropped | Fault::Room => "connection",
            Fault::Trust => "trust",
            Fault::Version => "versions",
            Fault::Credentials => "credentials",
        };
        checkup.fail(check, error);
    }
    if entry.failures.len() > SHOWN {
        checkup.fail(
            "connection",
            format_args!("{} more of that name's addresses failed", entry.failures.len() - SHOWN),
        );
    }
}

fn check_trust(checkup: &mut Checkup, url: &Url) {
    match url {
        Url::Invited(invite) => {
            checkup.pass("trust", "it has the authority that the invite names");
            let claims = Claims::decode(invite.credential.claims.clone()).unwrap_or_default();
            let left = Duration::from_secs(claims.expires)
                .saturating_sub(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            if left < SOON {
                let left = humantime::format_duration(Duration::from_secs(left.as_secs()));
                checkup.note(
                    "credentials",
                    format_args!("the invite of {} ends in {left}: ask for a new one", claims.name),
                );
            } else {
                checkup.pass(
                    "credentials",
                    format_args!("{}, for {} more days", claims.name, left.as_secs() / (24 * 3600)),
                );
            }
        }
        Url::Certified(..) => {
            checkup.pass("trust", "its certificate is from TELECL_TLS_CA");
            checkup.pass("credentials", "it takes TELECL_TLS_CERT");
        }
        Url::Insecure(_) => checkup.note("trust", "tcp:// has no encryption and no credentials"),
        Url::Unix(_) => checkup.pass("credentials", "this user may use the socket"),
    }
}

/// Runs `telecl probe` as any program would be run: in a process of its own, through the real loader.
fn run_probe(flags: &ArgMatches) -> Result<()> {
    let mut command = run::command(std::env::current_exe()?.as_os_str(), flags)?;
    let status = command
        .arg("probe")
        .envs([("TELECL_DEVICES", "1"), ("TELECL_WAIT", "0s"), ("TELECL_REQUIRE", "0")])
        .status()?;
    ensure!(
        matches!(status.code(), Some(0 | 1)),
        "the test program crashed, or did not start ({status}): check the loader with clinfo"
    );
    ensure!(status.success(), "no kernel has run: see the lines above, and `telecld doctor` on the server");
    Ok(())
}
