//! Builds whose headers only the client has.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use telecl_tests::{Server, Transport, View, repository, run};

use crate::{World, holding, tests};

tests! {
    a_server_has_none_of_the_clients_files_in_its_namespace
    a_build_never_takes_a_file_of_the_servers_namespace
    rare_constructs_never_consult_the_servers_namespace
}

fn a_server_has_none_of_the_clients_files_in_its_namespace(world: &World) -> Result<()> {
    let read_as = |pid: u32, path: &Path| fs::read(format!("/proc/{pid}/root{}", path.display())).ok();
    let folder = tempfile::tempdir()?;
    let [temporary, replaced] = ["a.h", "b.h"].map(|name| folder.path().join(name));
    fs::write(&temporary, "the client's").and(fs::write(&replaced, "the client's"))?;
    let planted = [&replaced, Path::new("/usr/include/stdio.h"), Path::new("/usr/include/telecl/only.h")];
    let view = planted.iter().fold(View::default(), |view, path| view.plant(path, "the server's"));
    let server = Server::seeing(&view.hide("/usr/include/CL"), Transport::Tls, "no_sandbox = true")?;
    let _client = holding(world, &server.url)?;

    let clients = [temporary, world.scenarios(), repository().join("README.md").canonicalize()?];
    for pid in [world.server.pid(), world.local.pid(), server.pid(), server.workers()[0]] {
        assert_eq!(fs::read_to_string(format!("/proc/{pid}/comm"))?, "telecld\n");
        ensure!(read_as(pid, "/etc/passwd".as_ref()).is_some(), "the files of process {pid} cannot be read");
        for path in &clients {
            ensure!(path.exists() && read_as(pid, path).is_none(), "a server has {}", path.display());
        }
    }
    let header = Path::new("/usr/include/CL/cl.h");
    assert!(read_as(world.server.pid(), header).is_some() && read_as(server.pid(), header).is_none());
    for path in planted {
        assert_eq!(read_as(server.workers()[0], path).as_deref(), Some(&b"the server's"[..]));
        assert_ne!(fs::read(path).ok().as_deref(), Some(&b"the server's"[..]));
    }
    Ok(())
}

fn a_build_never_takes_a_file_of_the_servers_namespace(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let own = folder.path().join("lib/own.h");
    fs::create_dir(folder.path().join("lib")).and(fs::write(&own, "#error marker_1"))?;
    // The sandbox lets a compiler read /usr. The client has a file at the first two paths, and none at the last.
    let targets = [
        (own.as_path(), "11111119999"),
        (Path::new("/usr/include/CL/cl_version.h"), "00000009999"),
        (Path::new("/usr/include/only_on_the_server.h"), "00000000000"),
    ];
    let view = targets.iter().fold(View::default(), |view, (path, _)| view.plant(path, "#error marker_2"));
    for config in ["", "no_sandbox = true"] {
        let server = Server::seeing(&view, Transport::Tls, config)?;
        for (target, markers) in targets {
            let mut command = world.remote(&server.url, "name_a_header_in_every_way");
            let output = run(command.env("TARGET", target).current_dir(&folder))?.success()?;
            assert_eq!(output.stdout, markers, "{} with `{config}`", target.display());
        }
    }
    Ok(())
}

/// Only a driver with clang 19 or later, such as PoCL 7.1, has `__has_embed`.
fn rare_constructs_never_consult_the_servers_namespace(world: &World) -> Result<()> {
    let (folder, target) = (tempfile::tempdir()?, "/usr/include/only_on_the_server.h");
    let server = Server::seeing(&View::default().plant(target, "#error marker_2"), Transport::Tls, "")?;
    let mut command = world.remote(&server.url, "name_a_header_in_rare_ways");
    assert_eq!(run(command.env("TARGET", target).current_dir(&folder))?.success()?.stdout, "000000");
    Ok(())
}
