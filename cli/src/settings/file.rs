//! A configuration file in TOML.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::Arg;
use toml::{Table, Value};

use super::error::Error;
use crate::text::nearest;

/// The format of configuration files. A file may state it as `version = 1`.
const VERSION: i64 = 1;

/// The setting that names the file, and so cannot be a key in it.
pub(super) const OWN_KEY: &str = "config";

pub struct File {
    path: PathBuf,
    table: Table,
    /// The top-level keys that are valid although they are not settings.
    others: Vec<&'static str>,
    /// If this came from `take_sections`, the prefix of its settings' keys, and the prefix that they have in the real
    /// file. Errors show the second.
    section: Option<(String, String)>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(|error| Error(format!("{}: {error}", path.display())))?;
        Self::new(path, &bytes)
    }

    pub fn new(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let table = parse(bytes).map_err(|problem| Error(format!("{}: {problem}", path.display())))?;
        Ok(Self { path: path.into(), table, others: vec!["version"], section: None })
    }

    /// Removes each table `[key.NAME]`. Returns each NAME with a file of its own, in which that table is `[like]`.
    pub fn take_sections(&mut self, key: &'static str, like: &str) -> Result<Vec<(String, Self)>, Error> {
        self.others.push(key);
        let misplaced =
            || Error(format!("{}: `{key}` holds tables, as in [{key}.NAME]", self.path.display()));
        let Value::Table(named) = self.table.remove(key).unwrap_or(Table::new().into()) else {
            return Err(misplaced());
        };
        let section = |(name, value): (String, Value)| {
            let section = Some((format!("{like}."), format!("{key}.{name}.")));
            let table =
                value.is_table().then(|| Table::from_iter([(like.into(), value)])).ok_or_else(misplaced)?;
            Ok((name, Self { path: self.path.clone(), table, others: Vec::new(), section }))
        };
        named.into_iter().map(section).collect()
    }

    /// Resolves a path that the file holds. It is relative to the file's folder, or to the home folder after `~`.
    pub(super) fn locate(&self, path: &OsStr) -> PathBuf {
        let at_home = Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir());
        at_home.map_or_else(|| self.path.with_file_name("").join(path), |(rest, home)| home.join(rest))
    }

    /// A key as the user has written it in the file.
    fn shown(&self, key: &str) -> String {
        self.section.as_ref().map_or(key.into(), |(start, in_file)| key.replacen(start, in_file, 1))
    }

    pub(super) fn check_keys(&self, settings: &[Arg]) -> Result<(), Error> {
        let keys = settings.iter().map(|setting| setting.get_id().as_str()).filter(|&key| key != OWN_KEY);
        self.check_table(&self.table, "", &keys.chain(self.others.iter().copied()).collect::<Vec<_>>())
    }

    fn check_table(&self, table: &Table, start: &str, known: &[&str]) -> Result<(), Error> {
        for (name, value) in table {
            let (key, inner) = (format!("{start}{name}"), format!("{start}{name}."));
            match value {
                // A quoted name with a dot in it is not a path to a setting.
                _ if known.contains(&key.as_str()) && !name.contains('.') => {}
                Value::Table(table) if known.iter().any(|other| other.starts_with(&inner)) => {
                    self.check_table(table, &inner, known)?
                }
                _ => return Err(self.unknown(&key, name, known)),
            }
        }
        Ok(())
    }

    fn unknown(&self, key: &str, name: &str, known: &[&str]) -> Error {
        let tables = known.iter().filter_map(|key| Some(key.split_once('.')?.0));
        // A known key is often in the wrong table, since a line that is added at a file's end falls into its last table.
        let advice = match known.iter().find(|other| other.rsplit('.').next() == Some(name)) {
            Some(&other) if other == name => format!("`{name}` belongs above the first [table]"),
            misplaced => {
                let others = known.iter().copied().chain(tables).filter(|&other| other != key);
                let meant = misplaced.copied().or_else(|| nearest(key, others)).unwrap_or_default();
                format!("did you mean `{}`?", self.shown(meant))
            }
        };
        // The key is cut short, since it may be an invite that was pasted in the wrong place.
        let key: String = self.shown(key).chars().take(48).collect();
        Error(format!("{}: unknown key `{key}`: {advice}", self.path.display()))
    }

    /// A key's place, for errors, and its values. A table gives one `NAME=VALUE` for each of its entries.
    pub(super) fn values(&self, key: &str) -> Result<Option<(String, Vec<OsString>)>, Error> {
        let mut names = key.split('.');
        let top = names.next().and_then(|name| self.table.get(name));
        let Some(value) = names.fold(top, |value, name| value?.get(name)) else { return Ok(None) };
        let origin = format!("{}: `{}`", self.path.display(), self.shown(key));
        let values: Option<Vec<_>> = match value {
            Value::Array(items) => items.iter().map(text).collect(),
            Value::Table(pairs) => {
                pairs.iter().map(|(name, value)| Some(format!("{name}={}", text(value)?))).collect()
            }
            single => text(single).map(|text| vec![text]),
        };
        let values = values.ok_or_else(|| Error(format!("{origin} has a list or a table inside it")))?;
        Ok(Some((origin, values.into_iter().map(Into::into).collect())))
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Boolean(switch) => Some(switch.to_string()),
        Value::Datetime(time) => Some(time.to_string()),
        Value::Array(_) | Value::Table(_) => None,
    }
}

fn parse(bytes: &[u8]) -> Result<Table, String> {
    let text = str::from_utf8(bytes).map_err(|_| "not UTF-8 text: save it as UTF-8")?;
    // Text that is pasted from a web page or a chat often has no-break spaces.
    let text = text.replace('\u{a0}', "  ");
    // The parser's own form of the error is not used, since it quotes the line, which may hold an invite.
    let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&byte| byte == b'\n').count();
        let value =
            text.lines().nth(line).and_then(|line| line.split_once('=')).map_or("", |(_, value)| value);
        let hint = match value.trim_start_matches([' ', '\t', '[']) {
            value if value.contains(['“', '”', '‘', '’']) => {
                ": use straight quotes in place of curly quotes"
            }
            value if value.contains('\\') => ": text with backslashes needs 'single quotes'",
            value if !value.is_empty() && !value.starts_with(['"', '\'', '{']) => {
                ": text needs quotes round it"
            }
            _ => "",
        };
        format!("line {}: {}{hint}", line + 1, error.message())
    })?;
    match table.remove("version") {
        None | Some(Value::Integer(VERSION)) => Ok(table),
        Some(Value::Integer(VERSION..)) => {
            Err(format!("this TeleCL reads only `version = {VERSION}`: upgrade it"))
        }
        Some(_) => Err(format!("`version` must be the number {VERSION}, without quotes")),
    }
}
