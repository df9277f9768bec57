//! Clients of other platforms. `make test-client-PLATFORM` runs these.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use telecl_tests::{Output, built, client, direct, eventually, foreign_client, repository, run};

use crate::{World, says, tests};

tests! {
    the_library_is_under_ten_mib
    the_demos_picture_is_the_drivers
    shared_memory_works_with_other_pages_and_addresses_on_aarch64
    the_commands_work_on_windows
    a_program_ends_with_its_launcher_on_windows
    an_install_for_one_user_keeps_the_machines_drivers_on_windows
    the_library_is_registered_by_a_name_in_ascii_on_windows
    a_program_is_found_as_cmd_finds_it_on_windows
    a_loader_that_will_ignore_the_launcher_is_named_on_windows
    nul_turns_the_predictions_off_on_windows
    settings_are_spelt_as_on_windows
    a_unix_socket_is_named_on_windows
    headers_are_found_by_the_paths_of_windows
}

pub fn is_left_out(test: &str) -> bool {
    let is_for_another =
        |own: String| ["aarch64", "windows"].iter().any(|it| test.ends_with(it) && own != *it);
    test.contains("::clients::") && foreign_client().is_none_or(is_for_another)
}

fn the_library_is_under_ten_mib(_: &World) -> Result<()> {
    let stage = repository().join("target/stages").join(foreign_client().context("there is no platform")?);
    let sizes =
        ["client/lib/telecl/libtelecl.so", "client/telecl.dll"].map(|name| stage.join(name).metadata());
    let size = sizes.into_iter().flatten().next().context("there is no library")?.len();
    ensure!(size < 10 << 20, "it has {size} bytes");
    Ok(())
}

fn the_demos_picture_is_the_drivers(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let render = |mut command: Command, name| {
        run(command.args([name, "--width", "160"]).current_dir(&folder))?.success()?;
        anyhow::Ok(std::fs::read(folder.path().join(name))?)
    };
    let expected = render(direct(built("raytrace")), "direct.png")?;
    ensure!(render(world.server.client("raytrace"), "remote.png")? == expected, "the pictures differ");
    Ok(())
}

/// QEMU then gives the program pages of 64 KiB, or 39 bits of address.
fn shared_memory_works_with_other_pages_and_addresses_on_aarch64(world: &World) -> Result<()> {
    for setting in [("QEMU_PAGESIZE", "65536"), ("QEMU_RESERVED_VA", "0x8000000000")] {
        for scenario in [
            "random_use_of_coarse_memory_agrees_with_the_driver",
            "random_use_of_fine_memory_agrees_with_the_driver",
        ] {
            let expected = run(direct(world.scenarios()).arg(scenario))?.success()?;
            let remote = run(world.remote(&world.server.url, scenario).envs([setting]))?.success();
            crate::same_lines(&expected, &remote.with_context(|| format!("with {setting:?}"))?)?;
        }
    }
    Ok(())
}

/// All tests share one Wine prefix, with its registry and its configuration file.
static USERS_SETTINGS: Mutex<()> = Mutex::new(());

fn telecl(arguments: &[&str]) -> Result<Output> {
    run(client("", "telecl").args(arguments).env_remove("TELECL_SERVERS").env_remove("TELECL_CONFIG"))
}

fn prints(arguments: &[&str], text: &str) -> Result<String> {
    let printed = telecl(arguments)?.success()?.stdout;
    ensure!(printed.contains(text), "expected `{text}`: {printed}");
    Ok(printed)
}

fn the_commands_work_on_windows(world: &World) -> Result<()> {
    let _one_at_a_time = USERS_SETTINGS.lock();
    telecl(&["logout"])?;
    let saved = prints(&["login", &world.server.url], r"\AppData\Roaming\telecl\config.toml")?;
    let path = saved.split_once(r"C:\").and_then(|(_, rest)| rest.split_once(".toml")).context("no path")?.0;
    let file =
        repository().join("target/clients/windows/wine/drive_c").join(path.replace('\\', "/") + ".toml");
    // Wine keeps a file's rights in its mode, and gives the user's to the group too.
    assert_eq!(file.metadata()?.permissions().mode() & 0o007, 0);
    prints(&["devices"], &world.server.address)?;
    prints(&["install"], r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors")?;
    let report = prints(&["doctor"], "ok    registry")?;
    ensure!(
        report.contains("ok    kernel") && report.contains("32-bit") && !report.contains("other users"),
        "{report}"
    );
    let library =
        report.split_once("ok    registry").and_then(|(_, rest)| rest.lines().next()).context("no entry")?;
    let library = library.trim_start_matches([':', ' ']).trim_end();
    let vendors = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors";
    telecl(&["run", "reg", "add", vendors, "/f", "/v", library, "/t", "REG_DWORD", "/d", "1"])?.success()?;
    prints(&["doctor"], "note  registry")?;
    prints(&["uninstall"], "no longer")?;
    prints(&["doctor"], "note  registry")?;
    prints(&["install", "--user"], "OCL_ICD_FILENAMES")?;
    prints(&["uninstall", "--user"], "no longer")?;
    assert_eq!(telecl(&["run", "cmd", "/c", "exit 7"])?.status.and_then(|status| status.code()), Some(7));
    prints(&["logout"], "Removed").map(drop)
}

fn a_program_ends_with_its_launcher_on_windows(_: &World) -> Result<()> {
    let mut command = client("", "telecl");
    let mut launcher = command.args(["run", "cmd"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (_input, output) = (launcher.stdin.take(), launcher.stdout.take().context("it has no stdout")?);
    let mut lines = BufReader::new(output).split(b'\n');
    lines.next().context("the program says nothing")??;
    launcher.kill().and_then(|()| launcher.wait())?;
    let reader = std::thread::spawn(move || lines.count());
    eventually("the program has ended", || Ok(reader.is_finished()))
}

fn an_install_for_one_user_keeps_the_machines_drivers_on_windows(_: &World) -> Result<()> {
    let _one_at_a_time = USERS_SETTINGS.lock();
    let machines = r"HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment";
    let query = ["run", "reg", "query", r"HKCU\Environment", "/v", "OCL_ICD_FILENAMES"];
    telecl(&["run", "reg", "add", machines, "/f", "/v", "OCL_ICD_FILENAMES", "/d", r"C:\vendor.dll"])?
        .success()?;
    let installed = telecl(&["install", "--user"]).and_then(|_| prints(&query, r"C:\vendor.dll;"));
    telecl(&["uninstall"])?;
    let left = telecl(&query)?;
    telecl(&["run", "reg", "delete", machines, "/f", "/v", "OCL_ICD_FILENAMES"])?.success()?;
    ensure!(!left.succeeded(), "the user still has the variable: {}", left.stdout);
    installed.map(drop)
}

fn the_library_is_registered_by_a_name_in_ascii_on_windows(_: &World) -> Result<()> {
    let (_one_at_a_time, folder) =
        (USERS_SETTINGS.lock(), tempfile::Builder::new().prefix("Иван").tempdir()?);
    for name in ["telecl.exe", "telecl.dll"] {
        std::fs::copy(
            repository().join("target/stages/windows/client").join(name),
            folder.path().join(name),
        )?;
    }
    let copy = format!(r"Z:{}\telecl.exe", folder.path().display()).replace('/', r"\");
    let said = prints(&["run", &copy, "install"], r"\telecl.dll in HKLM");
    let report = telecl(&["run", &copy, "doctor"])?.stdout;
    telecl(&["uninstall"])?;
    let said = said?;
    ensure!(said.is_ascii() && report.contains("ok    registry"), "{said}{report}");
    Ok(())
}

fn a_program_is_found_as_cmd_finds_it_on_windows(_: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    // The system has a `find.exe` too.
    std::fs::write(folder.path().join("find.bat"), "@exit 42\r\n")?;
    for name in ["find", "FIND.BAT", r".\find"] {
        let output = run(client("", "telecl").args(["run", name]).current_dir(&folder))?;
        assert_eq!(output.status.and_then(|status| status.code()), Some(42), "{name}: {output:?}");
    }
    Ok(())
}

fn a_loader_that_will_ignore_the_launcher_is_named_on_windows(_: &World) -> Result<()> {
    let (_one_at_a_time, folder) = (USERS_SETTINGS.lock(), tempfile::tempdir()?);
    std::fs::write(folder.path().join("program.bat"), "")?;
    std::fs::write(folder.path().join("OpenCL.dll"), "")?;
    let output = run(client("", "telecl").args(["run", "program.bat"]).current_dir(&folder))?;
    says(&output, "only after `telecl install`")
}

fn nul_turns_the_predictions_off_on_windows(world: &World) -> Result<()> {
    let mut command = world.remote(&world.server.url, "a_kernel_walks_a_list_across_allocations");
    let log =
        run(command.envs([("TELECL_CACHE_DIR", "NUL"), ("TELECL_LOG", "telecl=debug")]))?.success()?.stderr;
    ensure!(log.contains("DEBUG") && !log.contains("not found"), "{log}");
    Ok(())
}

fn settings_are_spelt_as_on_windows(_: &World) -> Result<()> {
    prints(&["run", "--help"], r"%APPDATA%\telecl\config.toml")?;
    says(
        &run(client("", "telecl").arg("devices").env("telecl_servrs", "gpu1"))?,
        "did you mean TELECL_SERVERS?",
    )
}

fn a_unix_socket_is_named_on_windows(world: &World) -> Result<()> {
    let output = run(&mut world.remote("unix:///run/telecl/telecld.sock", "devices_are_found_by_type"))?;
    assert_eq!(output.stdout, "no platform\n");
    says(&output, "Windows cannot reach a server by a Unix socket")
}

fn headers_are_found_by_the_paths_of_windows(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    run(world.remote(&world.server.url, "include_headers_by_windows_paths").current_dir(&folder))?
        .success()
        .map(drop)
}
