//! `telecld doctor`: what keeps this machine from serving, and what to do about it.

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use telecl_cli::checkup::Checkup;
use telecl_cli::sys::icd_files;

use crate::admin::{self, Request};
use crate::front::devices::Devices;
use crate::front::identity::authority::Authority;
use crate::front::identity::certificates::Certificates;
use crate::front::identity::deny_list;
use crate::front::network::Listener;
use crate::front::process::{self, Spawner, environment};
use crate::front::settings::{Address, Options, Settings, quota_warnings};
use crate::sys::users::Owner;
use crate::sys::{cgroup, device_files};

pub fn run(settings: Result<Settings>) -> Result<ExitCode> {
    let mut checkup = Checkup::default();
    for warning in Options::misspelt_variables() {
        checkup.fail("settings", warning);
    }
    if let Some(mut settings) = checkup.needs("settings", settings) {
        settings.options.paths.recall(&settings.state);
        let file = settings
            .options
            .paths
            .config
            .as_ref()
            .map_or("no file".into(), |path| path.display().to_string());
        checkup.pass("settings", format_args!("{file}, and state in {}", settings.state.path("").display()));
        check_keys(&mut checkup, &settings);
        check_drivers(&mut checkup);
        environment::withheld(&settings.options.sandbox_env).inspect(|text| checkup.note("driver", text));
        check_rights(&mut checkup);
        cgroup::group_kill_warning().inspect(|text| checkup.note("memory", text));
        process::runtime()?.block_on(async {
            check_devices(&mut checkup, &mut settings).await;
            check_listeners(&mut checkup, &settings).await;
        });
    }
    Ok(checkup.status())
}

fn check_keys(checkup: &mut Checkup, settings: &Settings) {
    let authority = Authority::open(&settings.state, settings.options.paths.authority.as_deref());
    let opened = authority.and_then(|_| settings.certificates.clone().map(Certificates::new).transpose());
    if checkup.needs("keys", opened).is_some() {
        checkup.pass("keys", "they can be read");
    }
    if let Some(path) = &settings.options.paths.deny_list {
        match deny_list::check(path) {
            Ok(()) if path.exists() => checkup.pass("deny list", path.display()),
            Ok(()) => {
                checkup.note("deny list", format_args!("{} is not there yet: check its name", path.display()))
            }
            Err(error) => checkup.fail("deny list", error),
        }
    }
    for warning in quota_warnings::for_uninvited_names(&settings.quotas, &settings.state) {
        checkup.note("quotas", warning);
    }
}

fn check_drivers(checkup: &mut Checkup) {
    let (folder, mut files) = icd_files();
    files.retain(|(_, library)| !library.contains("libtelecl"));
    if files.is_empty() && std::env::var_os("OCL_ICD_FILENAMES").is_none() {
        let advice = if device_files::has_nvidia_gpu() {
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
    let files = device_files::list();
    for file in &files {
        match std::fs::File::options().read(true).write(true).open(file) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let group = file.metadata().map_or(0, |found| Owner::of(found).group);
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
    match Spawner::new(settings).describe().await {
        Ok((platforms, gaps)) => {
            let devices = Devices::new(platforms);
            devices.all().iter().for_each(|device| checkup.pass("device", device));
            checkup.needs("quotas", devices.check_quotas(&settings.quotas));
            if gaps.is_empty() {
                checkup.pass("sandbox", "Landlock and seccomp are in force");
            }
            gaps.into_iter().for_each(|gap| checkup.fail("sandbox", gap));
        }
        Err(error) => {
            // A second attempt without the sandbox shows whether the sandbox is the cause.
            settings.options.no_sandbox = true;
            match Spawner::new(settings).describe().await {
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
    if let Ok(answers) = admin::ask_running::<admin::Answer>(&settings.state, &Request::Sessions) {
        let sessions = answers.iter().flatten().count();
        return checkup.pass("server", format_args!("it is running, with {sessions} sessions"));
    }
    checkup.note("server", "it is not running: start it with `telecld serve` or `systemctl start telecld`");
    // Unix sockets are not tried, since a service manager may make their folder only when it starts the server.
    for address in settings.options.listen.iter().filter(|address| matches!(address, Address::Tcp(_))) {
        match Listener::bind(address, settings.options.socket_access).await {
            Ok(listener) => checkup.pass("listen", format_args!("{listener} is free")),
            Err(error) => checkup
                .fail("listen", format_args!("{error:#}: stop what has it, or choose another with --listen")),
        }
    }
}
