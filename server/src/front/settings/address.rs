//! An address to listen on.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use telecl_proto::invite::HostPort;

pub const DEFAULT_PORT: u16 = 7463;

#[derive(Clone)]
pub enum Address {
    Tcp(HostPort),
    Unix(PathBuf),
}

impl Address {
    pub fn port(&self) -> Option<u16> {
        let Self::Tcp(address) = self else { return None };
        address.as_str().rsplit_once(':')?.1.parse().ok()
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix("unix:") {
            // Clients write the same address as `unix:///PATH`, so that is accepted too.
            Some(path) if !path.is_empty() => Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into())),
            _ => Ok(Self::Tcp(text.parse().ok().context("expected HOST:PORT or unix:PATH")?)),
        }
    }
}
