//! `telecl login` and `logout`, which edit the URLs in the configuration file and leave the rest of it as it was.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use opencl_sys::CL_DEVICE_NAME;
use telecl::settings::{ConfigFile, Settings};
use telecl::setup::{Readers, create_private_folder, replace_file};
use telecl::transport::{Credentials, Fault, Url};
use telecl::{condition, farm};
use telecl_cli::settings::{File, unwrapped};
use telecl_cli::text::printable;
use toml_edit::{Array, DocumentMut, Item, Value, value};

use crate::output::complain;

const URL_BYTES: u64 = 16 << 10;

fn parse(text: &str) -> Result<Url> {
    Ok(Url::parse(unwrapped(text), &Credentials::default())?)
}

/// A saved URL without its secret.
fn shown(saved: &Value) -> Option<String> {
    Some(parse(saved.as_str()?).ok()?.to_string())
}

/// Returns the URL as it is saved. An invite that its server refuses does not take the place of another.
pub fn save(given: Option<String>, file: &ConfigFile, settings: Option<Settings>) -> Result<String> {
    let url = parse(&given.map_or_else(read_url, Ok)?)?;
    let text = if let Url::Invited(invite) = &url { invite.to_url() } else { url.to_string() };
    let path = change(file, |servers| {
        let place = servers.iter().position(|saved| shown(saved) == Some(url.to_string()));
        match place {
            Some(place) => {
                if let Some(refusal) = settings.and_then(|settings| refusal(&text, settings)) {
                    bail!("{refusal}. The invite that is saved for {url} stays");
                }
                servers.replace(place, &text);
            }
            None => servers.push(&text),
        }
        Ok(())
    })?;
    println!("Saved {url} in {}.", path.display());
    Ok(text)
}

fn refusal(url: &str, mut settings: Settings) -> Option<String> {
    settings.servers = vec![url.into()];
    let entry = farm::list(&settings).ok()?.pop()?;
    let is_refused =
        entry.listed.is_empty() && entry.failures.iter().all(|it| it.fault == Fault::Credentials);
    entry.complaint().filter(|_| is_refused)
}

/// Says whether a URL works. One that does not stays saved, since its server may simply not be running yet.
pub fn try_out(url: String, settings: Result<Settings, impl std::error::Error + Send + Sync + 'static>) {
    let list = || {
        let mut settings = settings?;
        settings.servers = vec![url];
        let entry = farm::list(&settings)?.pop().context("it leads to no server")?;
        ensure!(!entry.listed.is_empty(), entry.complaint().unwrap_or_default());
        let devices = entry.listed.iter().flat_map(|one| condition::devices(&one.inventory));
        let names: BTreeSet<_> = devices.map(|(_, info, _)| printable(info.text(CL_DEVICE_NAME))).collect();
        ensure!(!names.is_empty(), "its quota has no device: ask the server's operator");
        Ok(Vec::from_iter(names).join(", "))
    };
    match list() {
        Ok(devices) => println!("It works, and gives {devices}."),
        Err(problem) => complain(format_args!("it does not work now: {problem}")),
    }
}

pub fn forget(address: Option<&str>, file: &ConfigFile) -> Result<()> {
    let is_named = |url: &str| {
        address.is_some_and(|it| url == it || url.split_once("://").is_some_and(|(_, rest)| rest == it))
    };
    let path = change(file, |servers| {
        let (all, count) = (servers.iter().filter_map(shown).collect::<Vec<_>>(), servers.len());
        servers.retain(|saved| address.is_some() && !shown(saved).is_some_and(|url| is_named(&url)));
        ensure!(count > 0, "no URL is saved");
        ensure!(servers.len() < count, "no saved URL has that address. There are: {}", all.join(", "));
        Ok(())
    })?;
    println!("Removed from {}.", path.display());
    Ok(())
}

/// Edits the file's list of servers, and returns its path.
fn change(file: &ConfigFile, edit: impl FnOnce(&mut Array) -> Result<()>) -> Result<PathBuf> {
    let path = file.path().context("this user has no home folder: give --config")?;
    let before = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => "version = 1\n".into(),
        read => File::read(&path).map(|_| read)??.replace('\u{a0}', " "),
    };
    let mut document: DocumentMut =
        before.parse().ok().with_context(|| format!("{} is not TOML", path.display()))?;
    let mut servers = match document.get("servers") {
        Some(Item::Value(Value::Array(servers))) => servers.clone(),
        other => other.and_then(Item::as_str).into_iter().flat_map(|list| list.split(',')).collect::<Array>(),
    };
    edit(&mut servers)?;
    document["servers"] = value(servers);

    let write = || {
        create_private_folder(&std::path::absolute(&path)?.with_file_name(""))?;
        replace_file(&path, document.to_string().as_bytes(), Readers::Owner)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    if std::env::var_os("TELECL_SERVERS").is_some() {
        complain("TELECL_SERVERS is set, and overrides that file: unset it");
    }
    Ok(path)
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
