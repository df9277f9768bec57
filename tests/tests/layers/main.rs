//! Checks the sources against the layer rules that `docs/architecture.md` states.
//!
//! The order of the modules and the list of those that may use `unsafe` are read from that page's tables.
//! Code that is built only for tests or for fuzzing is exempt from every rule but the one about `unsafe`.

mod cycles;
mod example;
mod modules;
mod page;
mod resolve;
mod workspace;

use std::collections::BTreeSet;
use std::path::Path;

use modules::Module;
use resolve::{Use, Used};
use workspace::WORKSPACE;

const PAGE: &str = "docs/architecture.md";

const LINUX: [&str; 7] =
    ["rustix", "libc", "landlock", "seccompiler", "std::os::unix", "std::os::linux", "std::os::fd"];

const STATE_MACHINES: [&str; 2] = ["client-icd/src/session/machine", "server/src/worker/schedule"];
const SOCKETS: [&str; 6] = [
    "std::net::TcpStream",
    "std::net::TcpListener",
    "std::os::unix::net",
    "tokio::net",
    "h2::SendStream",
    "h2::RecvStream",
];
const THREADS_AND_CLOCKS: [&str; 5] = [
    "std::thread",
    "tokio",
    "std::time::Instant::now",
    "std::time::Instant::elapsed",
    "std::time::SystemTime",
];

#[test]
fn a_module_uses_only_those_after_it() {
    let mut faults = vec![];
    for order in orders() {
        let place =
            |file| order.modules.iter().position(|name| Some(name) == member(&order.folder, file).as_ref());
        for found in &WORKSPACE.uses {
            if let (Some(user), Some(used)) =
                (place(&found.file), found.target().and_then(|file| place(file)))
                && used < user
            {
                faults.push(format!(
                    "{found}, but `{}` is after `{}`",
                    order.modules[user], order.modules[used]
                ));
            }
        }
    }
    require(&format!("A module may use only those after it in its table in {PAGE}"), faults);
}

#[test]
fn each_table_lists_exactly_the_modules_of_its_folder() {
    let mut faults = vec![];
    for page::Order { folder, modules } in orders() {
        let listed = BTreeSet::from_iter(modules);
        let present = WORKSPACE.product().filter_map(|module| member(&folder, &module.file)).collect();
        let folder = folder.display();
        faults.extend(listed.difference(&present).map(|name| format!("{folder}/{name} does not exist")));
        faults.extend(present.difference(&listed).map(|name| format!("{folder}/{name} is not listed")));
    }
    require(&format!("A folder's table in {PAGE} must list each of its modules"), faults);
}

#[test]
fn no_file_imports_one_that_imports_it() {
    let describe =
        |cycle: Vec<&Use>| Vec::from_iter(cycle.iter().map(|step| step.to_string())).join(",\n    and ");
    require(
        "No file may import one that imports it. Move what both need to a file of its own",
        cycles::cycles(&WORKSPACE.uses).into_iter().map(describe),
    );
}

#[test]
fn client_and_server_never_use_each_other() {
    let mut faults = vec![];
    for (start, forbidden) in [("telecl-client", "telecl-server"), ("telecl-server", "telecl-client")] {
        assert!(WORKSPACE.packages.iter().any(|package| package.name == start), "there is no {start}");
        let (mut reached, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(name) = next.pop() {
            let Some(package) = WORKSPACE.packages.iter().find(|package| package.name == name) else {
                continue;
            };
            if package.dependencies.iter().any(|other| other == forbidden) {
                faults.push(format!("{} makes {start} depend on {forbidden}", package.manifest.display()));
            }
            next.extend(
                package.dependencies.iter().map(String::as_str).filter(|&other| reached.insert(other)),
            );
        }
    }
    require("The client and the server must not depend on each other", faults);
}

#[test]
fn the_front_uses_neither_worker_nor_driver() {
    let is_forbidden = |file: &Path| is_in(file, "server/src/worker") || is_in(file, "server/src/driver");
    require(
        "The front must load no driver, so it may use neither `worker` nor `driver`",
        uses_in("server/src/front").filter(|found| found.target().is_some_and(|file| is_forbidden(file))),
    );
}

#[test]
fn what_is_particular_to_linux_is_under_sys() {
    let uses = WORKSPACE.uses.iter().filter(|found| found.is_under(&LINUX) && !is_in_sys(&found.file));
    let mut faults = Vec::from_iter(uses.map(Use::to_string));
    let names_proc =
        |text: &str| text.split("/proc").skip(1).any(|rest| !rest.starts_with(char::is_alphabetic));
    for module in WORKSPACE.product().filter(|module| !is_in_sys(&module.file)) {
        let strings = module.strings.iter().filter(|(text, _)| names_proc(text));
        faults.extend(strings.map(|(_, line)| format!("{}:{line} names /proc", module.file.display())));
    }
    require("All that is particular to Linux belongs in the crate's `sys` module", faults);
}

#[test]
fn unsafe_is_allowed_only_in_the_listed_modules() {
    let listed = page::unsafe_modules(&WORKSPACE.read(PAGE));
    let allowing = Vec::from_iter(WORKSPACE.modules.iter().filter(|module| module.allows_unsafe));
    let mut faults = vec![];
    for Module { file, .. } in &allowing {
        if !listed.iter().any(|module| is_in(file, module)) {
            faults.push(format!("{} allows `unsafe`, and is not listed", file.display()));
        }
    }
    for module in listed.iter().filter(|module| !allowing.iter().any(|other| is_in(&other.file, module))) {
        faults.push(format!("{} is listed, and does not allow `unsafe`", module.display()));
    }

    // The compiler does the rest, provided that it denies `unsafe` everywhere else.
    assert!(WORKSPACE.read("Cargo.toml").contains("unsafe_code = \"deny\""));
    for package in &WORKSPACE.packages {
        if !WORKSPACE.read(&package.manifest).contains("[lints]\nworkspace = true") {
            faults.push(format!("{} does not take the workspace's lints", package.manifest.display()));
        }
    }
    require(&format!("`unsafe` is allowed only in the modules that {PAGE} lists"), faults);
}

#[test]
fn the_state_machines_use_no_socket_thread_or_clock() {
    let with_sockets = WORKSPACE.uses.iter().filter(|found| found.is_under(&SOCKETS));
    let with_sockets = BTreeSet::from_iter(with_sockets.map(|found| &found.file));
    let is_forbidden = |found: &&Use| match &found.used {
        Used::Defined(file) => is_in_sys(file) || with_sockets.contains(file),
        Used::ReExported(file) => is_in_sys(file),
        Used::External(_) => {
            [&SOCKETS[..], &THREADS_AND_CLOCKS, &LINUX].iter().any(|set| found.is_under(set))
        }
    };
    let mut faults = vec![];
    for folder in STATE_MACHINES {
        faults.extend(uses_in(folder).filter(is_forbidden).map(Use::to_string));
        for module in WORKSPACE.product().filter(|module| is_in(&module.file, folder)) {
            let calls = module.methods.iter().filter(|(name, _)| name == "elapsed");
            faults.extend(calls.map(|(_, line)| format!("{}:{line} calls `elapsed`", module.file.display())));
        }
    }
    require(
        "A state machine is given the time and its input, and uses no socket, thread, clock or `sys`",
        faults,
    );
}

/// Fails with the rule and every place that breaks it, if there is one.
#[track_caller]
fn require(rule: &str, faults: impl IntoIterator<Item = impl ToString>) {
    let faults = BTreeSet::from_iter(faults.into_iter().map(|fault| fault.to_string()));
    assert!(faults.is_empty(), "{rule}:\n  {}\n", Vec::from_iter(faults).join("\n  "));
}

fn orders() -> Vec<page::Order> {
    let orders = page::orders(&WORKSPACE.read(PAGE));
    for folder in ["client-icd/src", "server/src"] {
        assert!(
            orders.iter().any(|order| order.folder == Path::new(folder)),
            "{PAGE} has no table for {folder}"
        );
    }
    orders
}

/// The uses that a module's files make. The module must exist, so that renaming it cannot switch a rule off.
fn uses_in(module: &str) -> impl Iterator<Item = &'static Use> {
    assert!(WORKSPACE.product().any(|other| is_in(&other.file, module)), "there is no {module}");
    WORKSPACE.uses.iter().filter(move |found| is_in(&found.file, module))
}

/// Which of a folder's modules a file belongs to. The folder's own file belongs to none.
fn member(folder: &Path, file: &Path) -> Option<String> {
    let first = file.strip_prefix(folder).ok()?.iter().next()?.to_str()?;
    (!["mod.rs", "lib.rs", "main.rs"].contains(&first)).then(|| first.trim_end_matches(".rs").to_owned())
}

/// Whether a file belongs to a module, which is given as a path without an ending.
fn is_in(file: &Path, module: impl AsRef<Path>) -> bool {
    file.with_extension("").starts_with(module)
}

fn is_in_sys(file: &Path) -> bool {
    file.with_extension("").iter().any(|part| part == "sys")
}
