//! The client's settings. A variable overrides the configuration file, which overrides the default.

use std::path::PathBuf;

use serde::Deserialize;
use telecl_proto::config::{self, ConfigError};

use crate::transport::Credentials;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `TELECL_SERVERS`: URLs, which may be secrets.
    pub servers: Vec<String>,
    /// `TELECL_SYNC`: every command waits for the server's answer.
    pub sync: bool,
    /// `TELECL_STATS`: round trips and bytes by call, at exit.
    pub stats: bool,
    /// `TELECL_SCAN`: changes to SVM and USM are found by comparing, without the kernel's help.
    pub scan: bool,
    /// `TELECL_TRACE`: the file for a timeline.
    pub trace: Option<String>,
    /// `TELECL_TLS_CA`, `TELECL_TLS_CERT` and `TELECL_TLS_KEY`: files for `tls://` URLs.
    tls_ca: Option<PathBuf>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    /// `TELECL_LOG`: a filter such as `debug`.
    pub log: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] ConfigError),
    #[error("{0} must be 1 or 0")]
    Switch(&'static str),
}

impl Settings {
    pub(crate) fn credentials(&self) -> Credentials {
        Credentials {
            authorities: self.tls_ca.clone(),
            chain: self.tls_cert.clone(),
            key: self.tls_key.clone(),
        }
    }

    pub fn load() -> Result<Self, SettingsError> {
        let usual = || {
            Some(config::user_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"))
                .filter(|path| path.exists())
        };
        let path = std::env::var_os("TELECL_CONFIG")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(usual);
        let file: Self = path.as_deref().map(config::read).transpose()?.unwrap_or_default();
        let lists = variable("TELECL_SERVERS").map_or(file.servers, |list| vec![list]);
        let urls = lists
            .iter()
            .flat_map(|list| list.split([',', '\n']))
            .map(|url| url.trim().trim_matches(['"', '\'']).trim());
        // Paths in the file are relative to it. The program may change its folder later.
        let locate = |name, given: Option<PathBuf>| {
            let given = variable(name)
                .map(PathBuf::from)
                .or_else(|| Some(path.as_ref()?.with_file_name("").join(given?)));
            given.and_then(|path| std::path::absolute(path).ok())
        };
        Ok(Self {
            tls_ca: locate("TELECL_TLS_CA", file.tls_ca),
            tls_cert: locate("TELECL_TLS_CERT", file.tls_cert),
            tls_key: locate("TELECL_TLS_KEY", file.tls_key),
            servers: urls.filter(|url| !url.is_empty()).map(str::to_owned).collect(),
            sync: switch("TELECL_SYNC")?.unwrap_or(file.sync),
            stats: switch("TELECL_STATS")?.unwrap_or(file.stats),
            scan: switch("TELECL_SCAN")?.unwrap_or(file.scan),
            trace: variable("TELECL_TRACE").or(file.trace).filter(|path| !path.is_empty()),
            log: variable("TELECL_LOG").or(file.log),
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

fn switch(name: &'static str) -> Result<Option<bool>, SettingsError> {
    match variable(name).unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "1" | "true" | "yes" | "on" => Ok(Some(true)),
        "0" | "false" | "no" | "off" => Ok(Some(false)),
        _ => Err(SettingsError::Switch(name)),
    }
}
