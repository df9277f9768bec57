//! `telecld doctor`: what keeps this machine from serving, and what to do about it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use telecl_cli::checkup::Checkup;
use telecl_cli::sys::icd_files;

use crate::admin::{self, Request};
use crate::front::authority::Authority;
use crate::front::certificates::Certificates;
use crate::front::listen::{Address, Listener};
use crate::front::quota::name_of;
use crate::front::settings::{Options, Settings};
use crate::front::{self, cgroup, deny_list, environment, spawn};

/// The folders and the starts of the names of the files through which drivers reach GPUs.
const DEVICE_FILES: [(&str, &str); 4] =
    [("/dev", "nvidia"), ("/dev", "kfd"), ("/dev/dri", "renderD"), ("/dev/accel", "accel")];

pub fn run(settings: Result<Settings>) -> Result<ExitCode> {
    let mut checkup = Checkup::default();
    for slip in Options::misspelt_variables() {
        checkup.fail("settings", slip);
    }
    if let Some(mut settings) = checkup.needs("settings", settings) {
        settings.options.places.recall(&settings.state);
        let file = settings
            .options
            .places
            .config
            .as_ref()
            .map_or("no file".into(), |path| path.display().to_string());
        checkup.pass("settings", format_args!("{file}, and state in {}", settings.state.path("").display()));
        check_keys(&mut checkup, &settings);
        check_drivers(&mut checkup);
        environment::withheld(&settings.options.sandbox_env).inspect(|text| checkup.note("driver", text));
        check_rights(&mut checkup);
        cgroup::group_kill_warning().inspect(|text| checkup.note("memory", text));
        front::runtime()?.block_on(async {
            check_devices(&mut checkup, &mut settings).await;
            check_listeners(&mut checkup, &settings).await;
        });
    }
    Ok(checkup.status())
}

fn check_keys(checkup: &mut Checkup, settings: &Settings) {
    let authority = Authority::open(&settings.state, settings.options.places.authority.as_deref());
    let opened = authority.and_then(|_| settings.certificates.clone().map(Certificates::new).transpose());
    if checkup.needs("keys", opened).is_some() {
        checkup.pass("keys", "they can be read");
    }
    if let Some(path) = &settings.options.places.deny_list {
        match deny_list::check(path) {
            Ok(()) if path.exists() => checkup.pass("deny list", path.display()),
            Ok(()) => {
                checkup.note("deny list", format_args!("{} is not there yet: check its name", path.display()))
            }
            Err(error) => checkup.fail("deny list", error),
        }
    }
    settings.quotas.doubts(&settings.state).into_iter().for_each(|doubt| checkup.note("quotas", doubt));
}

fn check_drivers(checkup: &mut Checkup) {
    let (folder, mut files) = icd_files();
    files.retain(|(_, library)| !library.contains("libtelecl"));
    if files.is_empty() && std::env::var_os("OCL_ICD_FILENAMES").is_none() {
        let advice = if Path::new("/dev/nvidiactl").exists() {
            "there is an NVIDIA GPU, so write the line libnvidia-opencl.so.1 into nvidia.icd there"
        } else {
            "install the device's OpenCL driver, or pocl-opencl-icd for the CPU"
        };
        checkup.fail("driver", format_args!("{} has no driver's .icd file: {advice}", folder.display()));
    }
    for (file, library) in files {
        if Path::new(&library).is_absolute() && !Path::new(&library).exists() {
            let advice = "install that driver again, or remove the file";
            checkup.fail(
                "driver",
                format_args!("{} names {library}, which is not there: {advice}", file.display()),
            );
        } else {
            checkup.pass("driver", format_args!("{} names {library}", file.display()));
        }
    }
}

fn check_rights(checkup: &mut Checkup) {
    let in_folder = |(folder, start): (&str, &'static str)| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(start))
            .map(|entry| entry.path())
    };
    let files: Vec<PathBuf> =
        DEVICE_FILES.into_iter().flat_map(in_folder).filter(|path| !path.is_dir()).collect();
    for file in &files {
        match std::fs::File::options().read(true).write(true).open(file) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let group = file.metadata().map_or(0, |found| found.gid());
                let advice = format!(
                    "add the user to that file's group (id {group}, usually render or video) and log in again, or give the container the device"
                );
                checkup.fail("rights", format_args!("this user cannot open {}: {advice}", file.display()));
            }
            _ => checkup.pass("rights", file.display()),
        }
    }
    if files.is_empty() {
        checkup.note(
            "rights",
            "there is no GPU's file in /dev: load its kernel driver, or give the container the device",
        );
    }
}

async fn check_devices(checkup: &mut Checkup, settings: &mut Settings) {
    match spawn::describe(settings).await {
        Ok((platforms, gaps)) => {
            for (number, device) in (1..).zip(platforms.iter().flat_map(|platform| &platform.devices)) {
                checkup.pass("device", format_args!("#{number} {}", name_of(device)));
            }
            checkup.needs("quotas", settings.quotas.check(&platforms));
            if gaps.is_empty() {
                checkup.pass("sandbox", "Landlock and seccomp are in force");
            }
            gaps.into_iter().for_each(|gap| checkup.fail("sandbox", gap));
        }
        Err(error) => {
            settings.options.no_sandbox = true;
            match spawn::describe(settings).await {
                Ok(_) => {
                    let advice =
                        "give its files to sandbox_read (`strace -f telecld doctor` shows them, as EACCES)";
                    checkup
                        .fail("sandbox", format_args!("the driver works only outside the sandbox: {advice}"))
                }
                Err(_) => checkup.fail("device", error),
            }
        }
    }
}

async fn check_listeners(checkup: &mut Checkup, settings: &Settings) {
    if let Ok(Some(sessions)) = admin::ask(&settings.state, &Request::Sessions) {
        return checkup.pass("server", format_args!("it is running, with {} sessions", sessions.len()));
    }
    checkup.note("server", "it is not running: start it with `telecld serve` or `systemctl start telecld`");
    // A service manager may make a socket's folder only when it starts the server.
    for address in settings.options.listen.iter().filter(|address| matches!(address, Address::Tcp(_))) {
        match Listener::bind(address, settings.options.socket_access).await {
            Ok(listener) => checkup.pass("listen", format_args!("{listener} is free")),
            Err(error) => checkup
                .fail("listen", format_args!("{error:#}: stop what has it, or choose another with --listen")),
        }
    }
}
