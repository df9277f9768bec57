//! Mutual TLS with the operator's own certificates, which are read again whenever their files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{RootCertStore, ServerConfig};

use super::name::Identity;
use super::principal::Principal;

#[derive(Clone)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
    pub clients: PathBuf,
}

pub struct Certificates {
    files: CertificateFiles,
    /// A digest of the files as they were at the last attempt to load them, and the last settings that did load.
    loaded: Mutex<([u8; 32], Arc<ServerConfig>)>,
}

impl CertificateFiles {
    fn digest(&self) -> [u8; 32] {
        let contents =
            [&self.chain, &self.key, &self.clients].map(|path| std::fs::read(path).unwrap_or_default());
        telecl_proto::route::fingerprint(&contents.concat())
    }

    fn load(&self) -> Result<Arc<ServerConfig>> {
        // The parser's own error might quote the key.
        let key = PrivateKeyDer::from_pem_file(&self.key).ok();
        let key =
            key.with_context(|| format!("{} cannot be read as a private key in PEM", self.key.display()))?;
        let mut clients = RootCertStore::empty();
        read_certificates(&self.clients)?.into_iter().try_for_each(|authority| clients.add(authority))?;
        crate::tls::server(read_certificates(&self.chain)?, key, Some(clients))
            .with_context(|| format!("{} does not go with {}", self.key.display(), self.chain.display()))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path).into_iter().flatten().flatten().collect();
    ensure!(!all.is_empty(), "{} cannot be read as certificates in PEM", path.display());
    Ok(all)
}

impl Certificates {
    pub fn new(files: CertificateFiles) -> Result<Self> {
        Ok(Self { loaded: (files.digest(), files.load()?).into(), files })
    }

    /// The TLS settings for a new connection.
    pub fn current(&self) -> Arc<ServerConfig> {
        let (digest, mut loaded) = (self.files.digest(), self.loaded.lock());
        if std::mem::replace(&mut loaded.0, digest) != digest {
            match self.files.load() {
                Ok(config) => {
                    tracing::info!("reloaded the certificates");
                    loaded.1 = config;
                }
                // Files are often replaced one at a time, so they may not match for a moment.
                Err(error) => tracing::warn!("keeping the earlier certificates: {error:#}"),
            }
        }
        loaded.1.clone()
    }
}

/// The holder of a certificate that has been verified. Its name is the common name of the certificate's subject.
pub fn principal_of(certificate: &[u8]) -> Option<Principal> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = parsed.subject().iter_common_name().next()?.as_str().ok()?.parse().ok()?;
    let [issued, expires] =
        [parsed.validity.not_before, parsed.validity.not_after].map(|time| time.timestamp().max(0) as u64);
    Some(Principal { identity: Identity::Named(name), issued, expires })
}
