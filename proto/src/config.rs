//! Reading a TOML configuration file, the same way on both sides.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::text::printable;

/// The format of configuration files. A file may state it as `version = 1`.
const VERSION: i64 = 1;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", printable(path.as_os_str().as_encoded_bytes()))]
pub struct ConfigError {
    path: PathBuf,
    problem: String,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    std::fs::read(path)
        .map_err(|error| error.to_string())
        .and_then(|bytes| parse(&bytes))
        .map_err(|problem| ConfigError { path: path.into(), problem: printable(problem) })
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(bytes).map_err(|_| "not UTF-8 text: save it as UTF-8")?;
    // Text that is pasted from a web page or a chat often has no-break spaces.
    let text = text.replace('\u{a0}', "  ");
    // The parser's own rendering quotes the line, which may hold an invite.
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = &bytes[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        format!("line {line}: {}", error.message())
    })?;
    match table.remove("version") {
        None | Some(toml::Value::Integer(VERSION)) => {}
        Some(toml::Value::Integer(VERSION..)) => {
            return Err(format!("this TeleCL reads only `version = {VERSION}`: upgrade it"));
        }
        Some(_) => return Err(format!("`version` must be the number {VERSION}, without quotes")),
    }
    table.try_into().map_err(|error: toml::de::Error| error.to_string().trim().replace('\n', " "))
}

/// A folder by the XDG convention: `$variable/telecl`, or else `~/fallback/telecl`.
pub fn user_folder(variable: &str, fallback: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(fallback)))
        .map(|base| base.join("telecl"))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        name: String,
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let sample: Sample = parse(b"\xef\xbb\xbfversion = 1\r\nname\xc2\xa0= 'a'\r\n").unwrap();
        assert_eq!(sample.name, "a");
    }

    #[test]
    fn each_fault_is_named() {
        for (text, cause) in [
            (&b"name = 'a'\nname ="[..], "line 2"),
            (b"nmae = 'a'", "unknown field `nmae`"),
            (b"name = 3", "`name`"),
            (b"version = 2", "upgrade"),
            (b"\xff\xfen\0", "UTF-8"),
        ] {
            let problem = parse::<Sample>(text).unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
