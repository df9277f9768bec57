//! `telecl login`: keeps a URL in the configuration file, with all else in it as it was.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, IsTerminal, Read};
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result};
use telecl::settings::ConfigFile;
use telecl::transport::{Credentials, Url};
use telecl_proto::settings::{File, unwrapped};
use toml_edit::{Array, DocumentMut, Item, value};

const URL_BYTES: u64 = 16 << 10;

pub fn save(given: Option<String>, file: &ConfigFile) -> Result<()> {
    let given = given.map_or_else(read_url, Ok)?;
    let parse = |text: &str| Url::parse(unwrapped(text), &Credentials::default());
    let url = parse(&given)?;
    let text = if let Url::Invited(invite) = &url { invite.to_url() } else { url.to_string() };

    let path = file.path().context("this user has no home folder: give --config")?;
    let before = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => "version = 1\n".into(),
        read => File::read(&path).map(|_| read)??.replace('\u{a0}', " "),
    };
    let mut document: DocumentMut =
        before.parse().ok().with_context(|| format!("{} is not TOML", path.display()))?;
    let mut servers = match document.get("servers") {
        Some(Item::Value(toml_edit::Value::Array(servers))) => servers.clone(),
        other => other.and_then(Item::as_str).into_iter().flat_map(|list| list.split(',')).collect::<Array>(),
    };
    let is_replaced = |old: &str| parse(old).is_ok_and(|old| old.to_string() == url.to_string());
    let place = servers.iter().position(|old| old.as_str().is_some_and(is_replaced));
    match place {
        Some(place) => drop(servers.replace(place, text)),
        None => servers.push(text),
    }
    document["servers"] = value(servers);

    let write = || {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(std::path::absolute(&path)?.with_file_name(""))?;
        crate::library::replace(&path, document.to_string().as_bytes(), 0o600)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    println!("Saved {url} in {}. `telecl doctor` tries it.", path.display());
    if std::env::var_os("TELECL_SERVERS").is_some() {
        crate::complain("TELECL_SERVERS is set, and overrides that file: unset it");
    }
    Ok(())
}

fn read_url() -> Result<String> {
    let (stdin, mut text) = (std::io::stdin(), String::new());
    if stdin.is_terminal() {
        eprint!("Paste the invite: ");
        stdin.read_line(&mut text)?;
    } else {
        stdin.take(URL_BYTES).read_to_string(&mut text).context("cannot read the invite as UTF-8 text")?;
    }
    Ok(text)
}
