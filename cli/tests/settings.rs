//! Configuration files, as people write and save them.

use std::path::PathBuf;

use clap::Args;
use telecl_cli::settings::{File, Sources};

#[derive(Args, Debug, PartialEq)]
struct Sample {
    #[arg(long, value_delimiter = ',')]
    servers: Vec<String>,
    #[arg(long)]
    stats: bool,
    #[arg(long)]
    state_dir: Option<PathBuf>,
    #[arg(id = "quota.sessions", long = "quota-sessions", default_value = "7")]
    sessions: u32,
}

fn read(bytes: &[u8]) -> Result<Sample, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let sources = File::read(file.path()).map(|file| Sources { files: vec![file], ..Sources::default() });
    sources.and_then(|sources| sources.resolve()).map_err(|error| error.to_string())
}

#[test]
fn what_editors_and_pasting_add_changes_nothing() {
    let clean = read(b"servers = ['a', 'b']\nstats = true\nstate_dir = 'here'\nquota.sessions = 2").unwrap();
    assert_eq!(clean.state_dir, Some(std::env::temp_dir().join("here")));
    for text in [
        "\u{feff}version = 1\r\nservers\u{a0}= ['a', 'b']\r\nstats = 1\r\nstate_dir = 'here'\r\n[quota]\r\nsessions = '2'\r\n",
        "servers = [' \"a\" ', '<b>\u{200b}']\nstats = 'Yes'\nstate_dir = ' here '\nquota = { sessions = 2 }",
        "servers = '“a”, `b`,'\nstats = 'true'\nstate_dir = ['here']\nquota.sessions = 2",
    ] {
        assert_eq!(read(text.as_bytes()).as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn each_fault_is_named() {
    for (text, cause) in [
        (&b"stats = true\nservers ="[..], "line 2"),
        ("servers = [“a”]".as_bytes(), "curly quotes"),
        (b"servers = telecl://a:1/v1.b", "text needs quotes"),
        (br#"state_dir = "C:\Users""#, "single quotes"),
        (b"sevrers = 'a'", "unknown key `sevrers`: did you mean `servers`?"),
        (b"state-dir = 'a'", "did you mean `state_dir`?"),
        (b"[qouta]\nsessions = 1", "unknown key `qouta`: did you mean `quota`?"),
        (b"[quota]\nsession = 1", "did you mean `quota.sessions`?"),
        (b"sessions = 1", "did you mean `quota.sessions`?"),
        (b"[quota]\nstats = true", "`stats` belongs above the first [table]"),
        (b"quota.sessions = -1", "`quota.sessions`: "),
        (b"quota.sessions = [1, 2]", "takes one value"),
        (b"stats = 'maybe'", "`stats` must be 1 or 0"),
        (b"version = 2", "upgrade"),
        (b"\xff\xfen\0", "UTF-8"),
    ] {
        let problem = read(text).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
    }
}
