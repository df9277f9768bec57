//! Setting a machine up: `login`, `install`, and the two doctors.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use telecl_proto::invite::Invite;
use telecl_tests::{Namespace, Output, Server, Transport, built, direct, run};

use crate::{World, says, telecld, tests};

tests! {
    login_keeps_an_invite_to_its_user_and_the_file_as_it_was
    login_tries_the_invite
    login_keeps_an_invite_in_place_of_a_revoked_one
    an_invite_assumes_the_servers_port
    a_users_installation_needs_no_launcher_and_can_be_undone
    loaders_are_given_a_folder_that_ends_in_a_slash
    a_conda_environment_keeps_its_own_drivers
    a_virtual_environments_python_sees_telecl
    a_machine_with_no_loader_gets_telecls_own_in_a_namespace
    the_systems_installation_can_be_undone_in_a_namespace
    the_doctor_passes_a_good_setup
    the_doctor_names_each_fault_and_its_mend
    the_doctors_name_a_missing_loader_and_missing_rights_in_a_namespace
    the_servers_doctor_names_each_fault_and_its_mend
}

/// A command that runs as if this were the user's home folder.
fn at_home(home: &Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = direct(program);
    command.env("HOME", home).env("SHELL", "/bin/sh");
    for name in ["TELECL_CONFIG", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
        command.env_remove(name);
    }
    command
}

fn login_keeps_an_invite_to_its_user_and_the_file_as_it_was(world: &World) -> Result<()> {
    let home = tempfile::tempdir()?;
    let (file, telecl) =
        (home.path().join(".config/telecl/config.toml"), || at_home(home.path(), built("telecl")));
    let expired = world.server.invite("late", &["--valid-for", "0s"])?;
    run(telecl().args(["login", &expired]))?.success()?;
    assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);

    fs::write(
        &file,
        format!("\u{feff}# mine\r\nservers = ['{expired}', '{}']\r\nsync = true\r\n", world.local.url),
    )?;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
    let (start, rest) = world.server.url.split_at(70);
    let pasted = format!(" “{start}\r\n  {rest}” ");
    let saved = run(at_home(home.path(), "sh")
        .args(["-c", r#"echo "$1" | "$0" login"#])
        .arg(built("telecl"))
        .arg(pasted))?
    .success()?;
    let text = fs::read_to_string(&file)?;
    ensure!(
        text.contains("# mine") && text.contains("sync = true") && text.contains(&world.local.url),
        "{text}"
    );
    assert!(text.contains(&world.server.url) && !text.contains(&expired) && !saved.stdout.contains(rest));
    assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);
    run(telecl().arg("devices"))?.success()?;

    says(&run(telecl().args(["login", start]))?, "cut short")?;
    assert_eq!(fs::read_to_string(&file)?, text);
    says(
        &run(telecl().args(["logout", "gpu9:1"]))?,
        &format!("There are: telecl://{}, unix:", world.server.address),
    )?;
    run(telecl().args(["logout", &world.server.address]))?.success()?;
    assert!(
        fs::read_to_string(&file).is_ok_and(|text| !text.contains("telecl://") && text.contains("unix://"))
    );
    fs::write(&file, "servers = [")?;
    says(&run(telecl().args(["login", &world.server.url]))?, "config.toml: line 1")?;
    assert_eq!(fs::read_to_string(&file)?, "servers = [");
    Ok(())
}

fn a_users_installation_needs_no_launcher_and_can_be_undone(world: &World) -> Result<()> {
    let home = tempfile::Builder::new().prefix("it's $home ").tempdir()?;
    let (profile, before) = (home.path().join(".profile"), "OWN=1\n");
    fs::write(&profile, before)?;
    let platforms = || {
        let mut login = at_home(home.path(), "sh");
        login.args(["-ec", ". ~/.profile; clinfo --list"]).env("TELECL_SERVERS", &world.server.url);
        anyhow::Ok(run(login.env_remove("OCL_ICD_VENDORS"))?.success()?.stdout)
    };
    let local = platforms()?;
    for _ in 0..2 {
        run(at_home(home.path(), built("telecl")).args(["install", "--user"]))?.success()?;
    }
    let both = platforms()?;
    let count = |list: &str| {
        list.lines().filter(|line| line.starts_with("Platform") && !line.contains("TeleCL")).count()
    };
    ensure!(both.contains("(TeleCL)") && count(&both) == count(&local), "{both}");
    assert_eq!(fs::read_to_string(&profile)?.lines().count(), 2);
    run(at_home(home.path(), built("telecl")).args(["uninstall", "--user"]))?.success()?;
    assert_eq!((platforms()?, fs::read_to_string(&profile)?), (local, before.into()));
    Ok(())
}

/// NVIDIA's loader needs the slash. `make test-drivers` also runs the launcher and the installation under that
/// loader.
fn loaders_are_given_a_folder_that_ends_in_a_slash(world: &World) -> Result<()> {
    let home = tempfile::tempdir()?;
    run(at_home(home.path(), built("telecl")).args(["install", "--user"]))?.success()?;
    let installed = run(at_home(home.path(), "sh").args(["-ec", ". ~/.profile; printenv OCL_ICD_VENDORS"]))?;
    let launched = run(world.server.client("printenv").arg("OCL_ICD_VENDORS"))?;
    for output in [installed, launched] {
        ensure!(output.stdout.ends_with("/\n"), "{output:?}");
    }
    Ok(())
}

fn a_conda_environment_keeps_its_own_drivers(_: &World) -> Result<()> {
    let home = tempfile::tempdir()?;
    let (prefix, telecl) = (home.path().join("env"), || at_home(home.path(), built("telecl")));
    let vendors = prefix.join("etc/OpenCL/vendors");
    fs::create_dir_all(prefix.join("conda-meta"))?;
    let told = run(telecl().args(["install", "--user"]))?.success()?.stdout;
    ensure!(told.contains("--vendors \"$CONDA_PREFIX/etc/OpenCL/vendors\""), "{told}");

    // This prints `OCL_ICD_VENDORS` inside the environment and after leaving it. It runs the hooks as conda does.
    let visit = |first: &str| {
        let script = format!(
            r#". ~/.profile; {first}
            for step in activate deactivate; do
              for hook in ~/env/etc/conda/$step.d/*.sh; do [ ! -e "$hook" ] || . "$hook"; done
              basename "$(printenv OCL_ICD_VENDORS || echo unset)"
            done"#
        );
        anyhow::Ok(run(at_home(home.path(), "sh").args(["-euc", &script]))?.success()?.stdout)
    };
    run(telecl().args(["install", "--vendors"]).arg(&vendors))?.success()?;
    assert!(vendors.join("telecl.icd").exists());
    assert_eq!(visit("")?, "unset\nvendors\n");
    assert_eq!(visit("OCL_ICD_VENDORS=/the/users/own")?, "own\nown\n");
    run(telecl().args(["uninstall", "--vendors"]).arg(&vendors))?.success()?;
    assert_eq!(visit("")?, "vendors\nvendors\n");
    Ok(())
}

/// Copies the program and the library as a wheel installs them, and returns the program.
fn install_under(prefix: &Path) -> Result<std::path::PathBuf> {
    for (name, folder) in [("telecl", "bin"), ("libtelecl.so", "lib/telecl")] {
        run(direct("install").arg("-Dt").arg(prefix.join(folder)).arg(built(name)))?.success()?;
    }
    Ok(prefix.join("bin/telecl"))
}

fn a_virtual_environments_python_sees_telecl(world: &World) -> Result<()> {
    let home = tempfile::tempdir()?;
    let prefix = home.path().join("Zoë's \\env");
    run(direct("python3").args(["-m", "venv", "--without-pip"]).arg(&prefix))?.success()?;
    let telecl = install_under(&prefix)?;
    let platforms = || {
        let mut python = at_home(home.path(), prefix.join("bin/python"));
        python.args(["-c", "import os; os.system('clinfo --list')"]).env_remove("OCL_ICD_VENDORS");
        let listed = run(python.env("TELECL_SERVERS", &world.local.url).env("TELECL_CONFIG", "/dev/null"))?
            .success()?;
        ensure!(listed.stderr.is_empty(), "{}", listed.stderr);
        let names = listed.stdout.lines().filter(|line| line.starts_with("Platform"));
        Ok(names.partition::<Vec<_>, _>(|name| name.contains("(TeleCL)")))
            .map(|(own, others)| (own.len(), others.len()))
    };
    let (_, others) = platforms()?;
    run(at_home(home.path(), &telecl).arg("install"))?.success()?;
    assert_eq!(platforms()?, (1, others));
    ensure!(!home.path().join(".profile").exists(), "it has installed for the user");

    let doctor = || {
        let mut doctor = at_home(home.path(), built("telecl"));
        doctor.arg("doctor").env("VIRTUAL_ENV", &prefix).env_remove("OCL_ICD_VENDORS");
        doctor
    };
    let report = |doctor: &mut Command| anyhow::Ok(run(doctor)?.stdout);
    assert!(report(&mut doctor())?.contains("env/etc/OpenCL/vendors/telecl.icd"));
    for choice in ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"] {
        assert!(report(doctor().env(choice, "/etc/OpenCL/vendors/"))?.contains("there is none for TeleCL"));
    }
    fs::write(prefix.join("etc/OpenCL/vendors/telecl.icd"), "/gone/libtelecl.so")?;
    fails(&run(&mut doctor())?, ".icd file", "run `telecl install`")?;

    // Conda's packages bring a loader, and then a driver, and then ask for the system's drivers too.
    let vendors = prefix.join("etc/OpenCL/vendors");
    fs::write(prefix.join("lib/libOpenCL.so.1"), "")?;
    run(at_home(home.path(), &telecl).arg("uninstall"))?.success()?;
    run(at_home(home.path(), &telecl).arg("install"))?.success()?;
    assert_eq!(platforms()?, (1, others));
    fs::copy(telecl_tests::empty_driver(home.path())?.join("empty.icd"), vendors.join("empty.icd"))?;
    assert_eq!(platforms()?, (1, 1));
    std::os::unix::fs::symlink("/etc/OpenCL/vendors", vendors.join("ocl-icd-system"))?;
    assert_eq!(platforms()?, (1, others + 1));

    run(at_home(home.path(), built("telecl")).args(["uninstall", "--env"]).env("VIRTUAL_ENV", &prefix))?
        .success()?;
    assert_eq!(platforms()?, (0, others));
    Ok(())
}

const HIDE_LOADER: &str = "for loader in $(PATH=$PATH:/sbin ldconfig -p | sed -n 's/.*libOpenCL.so.1 .*=> //p'); do mount --bind /dev/null $loader; done";

fn a_machine_with_no_loader_gets_telecls_own_in_a_namespace(world: &World) -> Result<()> {
    let (namespace, prefix) = (Namespace::new()?, tempfile::tempdir()?);
    let (telecl, folder) = (install_under(prefix.path())?, prefix.path().join("lib/telecl"));
    run(direct(telecl_tests::repository().join("loader/build.sh")).arg(&folder))?.success()?;
    namespace.shell(HIDE_LOADER)?;
    let inside = |program: &Path| {
        let mut command = namespace.command(program);
        command.env("TELECL_SERVERS", &world.local.url).env("XDG_CACHE_HOME", prefix.path());
        command
    };
    let report = run(inside(&telecl).arg("doctor"))?.success()?.stdout;
    ensure!(report.contains("loader/libOpenCL.so.1") && report.contains("32-bit"), "{report}");
    let scenario = "arguments_of_every_kind_arrive";
    let remote = run(inside(&telecl).arg("run").arg(world.scenarios()).arg(scenario))?.success()?;
    crate::same_lines(&run(direct(world.scenarios()).arg(scenario))?.success()?, &remote)?;

    fs::remove_file(folder.join("libtelecl.so"))?;
    let alone =
        run(inside("clinfo".as_ref()).env("LD_LIBRARY_PATH", folder.join("loader")))?.success()?.stdout;
    ensure!(alone.split_whitespace().take(4).eq(["Number", "of", "platforms", "0"]), "{alone}");
    Ok(())
}

fn the_systems_installation_can_be_undone_in_a_namespace(world: &World) -> Result<()> {
    let namespace = Namespace::new()?;
    namespace.shell("mount -t tmpfs none /etc/OpenCL")?;
    let with = |program: &Path, argument: &str| {
        run(namespace
            .command(program)
            .arg(argument)
            .env("TELECL_SERVERS", &world.local.url)
            .env_remove("OCL_ICD_VENDORS"))
    };
    with(&built("telecl"), "install")?.success()?;
    with(&world.scenarios(), "devices_are_found_by_type")?.success()?;
    with(&built("telecl"), "uninstall")?.success()?;
    assert_eq!(with(&world.scenarios(), "devices_are_found_by_type")?.stdout, "no platform\n");
    Ok(())
}

fn doctor(url: &str) -> Command {
    let mut command = direct(built("telecl"));
    command.arg("doctor").env("TELECL_SERVERS", url);
    command
}

/// Requires that the doctor failed, and that the line of this check has this advice.
fn fails(output: &Output, check: &str, advice: &str) -> Result<()> {
    let is_it = |line: &str| line.starts_with(&format!("FAIL  {check}")) && line.contains(advice);
    ensure!(
        !output.succeeded() && output.stdout.lines().any(is_it),
        "expected {check}, `{advice}`: {output:?}"
    );
    Ok(())
}

fn the_doctor_passes_a_good_setup(world: &World) -> Result<()> {
    let report = run(&mut doctor(&world.server.url))?.success()?.stdout;
    for check in
        "loader,library,settings,name,connection,trust,credentials,versions,kernel,round trip,bandwidth"
            .split(',')
    {
        ensure!(report.contains(&format!("ok    {check} ")), "no {check}: {report}");
    }
    ensure!(report.contains("until you run `telecl install`") && report.contains("MB/s down"), "{report}");
    Ok(())
}

fn the_doctor_names_each_fault_and_its_mend(world: &World) -> Result<()> {
    let (good, closed): (Invite, _) =
        (world.server.url.parse()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    // This server speaks gRPC, but not TeleCL's protocol.
    let (stranger, runtime) = (
        TcpListener::bind("127.0.0.1:0")?,
        tokio::runtime::Builder::new_current_thread().enable_all().build()?,
    );
    let other = stranger.local_addr()?;
    stranger.set_nonblocking(true)?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let incoming =
                tonic::transport::server::TcpIncoming::from(tokio::net::TcpListener::from_std(stranger)?);
            let service = tonic_health::server::health_reporter().1;
            anyhow::Ok(tonic::transport::Server::builder().serve_with_incoming(service, incoming).await?)
        })
    });
    // The probe's buffer does not fit.
    let (small, vendors) =
        (Server::configured(Transport::Tls, "device_memory = '0.000000001%'")?, tempfile::tempdir()?);
    for (url, check, advice) in [
        (String::new(), "settings", "`telecl login`"),
        ("gpu1".into(), "settings", "expected an invite"),
        (format!("tcp://{closed}"), "connection", "that telecld is running"),
        (format!("tcp://{other}"), "versions", "upgrade the server"),
        (Invite { pin: [0; 32], ..good }.to_url(), "trust", "ask its operator"),
        (world.server.invite("late", &["--valid-for", "0s"])?, "credentials", "ask the server's operator"),
        (small.url.clone(), "kernel", "no kernel has run"),
    ] {
        fails(&run(&mut doctor(&url))?, check, advice)?;
    }
    fs::write(vendors.path().join("telecl.icd"), "/gone/libtelecl.so")?;
    let mut command = doctor(&world.local.url);
    let output = run(command
        .env("OCL_ICD_VENDORS", vendors.path())
        .env("TELECL_DEVICE", "1")
        .env("TELECL_MATCH", "abacus"))?;
    fails(&output, ".icd file", "run `telecl install`")?;
    fails(&output, "settings", "did you mean TELECL_DEVICES?")?;
    fails(&output, "devices", "no device fits `abacus`")
}

fn the_doctors_name_a_missing_loader_and_missing_rights_in_a_namespace(_: &World) -> Result<()> {
    let (namespace, state) = (Namespace::new()?, tempfile::tempdir()?);
    namespace.shell(HIDE_LOADER)?;
    namespace.shell(
        "mount -t tmpfs none /mnt; touch /mnt/null; mount --bind /dev/null /mnt/null; mount --move /mnt /dev
         mkdir /dev/dri; touch /dev/dri/renderD128; chmod 0 /dev/dri/renderD128",
    )?;
    let output =
        run(namespace.command(built("telecl")).arg("doctor").env("TELECL_SERVERS", "tcp://gpu1.invalid:1"))?;
    fails(&output, "loader", "ocl-icd-libopencl1").and(fails(&output, "name", "check its spelling"))?;
    let mut command = namespace.command("setpriv");
    command
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .arg(built("telecld"))
        .arg("doctor")
        .arg("--state-dir");
    let output = run(command.arg(state.path()))?;
    fails(&output, "device", "ocl-icd-libopencl1").and(fails(
        &output,
        "rights",
        "renderD128: add the user to",
    ))
}

fn the_servers_doctor_names_each_fault_and_its_mend(world: &World) -> Result<()> {
    let (state, vendors) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let doctor = |address: &str| {
        let mut command = telecld();
        command.args(["doctor", "--listen", address, "--state-dir"]).arg(state.path());
        command
    };
    let report = run(&mut doctor("127.0.0.1:0"))?.success()?.stdout;
    ensure!(report.contains("ok    device       #1 ") && report.contains("ok    sandbox "), "{report}");
    ensure!(world.server.manage(&["doctor"])?.success()?.stdout.contains("it is running"));
    fails(&run(&mut doctor(&world.server.address))?, "listen", "choose another")?;
    fails(&run(doctor("127.0.0.1:0").arg("--no-sandbox"))?, "sandbox", "turned off")?;
    fails(
        &run(doctor("127.0.0.1:0").env("OCL_ICD_VENDORS", vendors.path()))?,
        "driver",
        "has no driver's .icd file",
    )?;
    fs::write(vendors.path().join("gone.icd"), "/gone/libgone.so")?;
    fails(
        &run(doctor("127.0.0.1:0").env("OCL_ICD_VENDORS", vendors.path()))?,
        "driver",
        "install that driver again",
    )
}

fn login_tries_the_invite(world: &World) -> Result<()> {
    let home = tempfile::tempdir()?;
    let login = |url: &str| run(at_home(home.path(), built("telecl")).args(["login", url]))?.success();
    says(&login(&world.server.invite("late", &["--valid-for", "0s"])?)?, "it does not work now")?;
    says(&login(&format!("unix://{}/none", home.path().display()))?, "cannot connect")?;
    let saved = login(&world.server.url)?;
    ensure!(saved.stdout.contains("It works, and gives ") && saved.stderr.is_empty(), "{saved:?}");
    Ok(())
}

fn login_keeps_an_invite_in_place_of_a_revoked_one(_: &World) -> Result<()> {
    let (home, server) = (tempfile::tempdir()?, Server::start(Transport::Tls)?);
    let telecl = |arguments: &[&str]| run(at_home(home.path(), built("telecl")).args(arguments));
    let revoked = server.invite("ann", &[])?;
    server.manage(&["revoke", "ann"])?.success()?;
    telecl(&["login", &server.url])?.success()?;
    says(&telecl(&["login", &revoked])?, "stays")?;
    telecl(&["devices"])?.success().map(drop)
}

fn an_invite_assumes_the_servers_port(world: &World) -> Result<()> {
    let invited = world.server.manage(&["invite", "ann", "--address", "127.0.0.1"])?.success()?.stdout;
    ensure!(invited.starts_with(&format!("telecl://{}/", world.server.address)), "{invited}");
    let state = tempfile::tempdir()?;
    let invite = |address, listen| {
        run(telecld()
            .args(["invite", "ann", "--address", address, "--state-dir"])
            .arg(state.path().join("state"))
            .env("TELECLD_LISTEN", listen))
    };
    let cases = [
        ("gpu1", "", "gpu1:7463"),
        ("::1", "unix:/run/s,0.0.0.0:81", "[::1]:81"),
        ("gpu1:82", "0.0.0.0:81", "gpu1:82"),
        ("_telecl._tcp.farm", "", "_telecl._tcp.farm"),
    ];
    for (address, listen, whole) in cases {
        let invited = invite(address, listen)?.success()?.stdout;
        ensure!(invited.starts_with(&format!("telecl://{whole}/")), "{invited}");
    }
    ["gpu1:", "7463", "gpu 1"]
        .into_iter()
        .try_for_each(|address| says(&invite(address, "")?, "expected HOST:PORT"))
}
