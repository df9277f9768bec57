//! The settings that a server runs with.

use anyhow::{Context, Result, bail, ensure};

use super::address::DEFAULT_PORT;
use super::options::Options;
use super::quota::Quotas;
use crate::front::identity::certificates::CertificateFiles;
use crate::state::StateDir;

/// The options once they have been checked against each other, and the state directory that they name.
pub struct Settings {
    pub options: Options,
    pub certificates: Option<CertificateFiles>,
    pub quotas: Quotas,
    pub state: StateDir,
}

impl Settings {
    pub fn new(mut options: Options, quotas: Quotas) -> Result<Self> {
        if options.listen.is_empty() {
            ensure!(
                !options.insecure,
                "--insecure has no default address: say where with --listen HOST:PORT"
            );
            options.listen.push(format!("0.0.0.0:{DEFAULT_PORT}").parse()?);
        }
        let certificates = match (options.tls_cert.take(), options.tls_key.take(), options.client_ca.take()) {
            (None, None, None) => None,
            (Some(chain), Some(key), Some(clients)) if !options.insecure => {
                Some(CertificateFiles { chain, key, clients })
            }
            _ => bail!("tls_cert, tls_key and client_ca go together, and not with insecure"),
        };
        options.check()?;
        for path in &mut options.sandbox_read {
            *path = path.canonicalize().with_context(|| format!("sandbox_read: {}", path.display()))?;
        }
        Ok(Self { state: StateDir::open(&options.paths.state_dir()?)?, options, certificates, quotas })
    }
}
