//! Whom the client trusts: a front whose authority the invite pins or the user names, and the worker that this front names.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs as backend, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, WantsVerifier,
};
use telecl_proto::route::fingerprint;
use tokio_rustls::TlsConnector;

/// Trusts a chain that leads to the certificate with this SHA-256, which must be in the chain.
pub fn pinned(pin: [u8; 32]) -> io::Result<TlsConnector> {
    pinned_by(Box::new(move |name| Some((pin, name.to_owned()))))
}

/// Given the name that was dialled, returns the pin and the name that the certificate must have. `None` trusts nobody.
type Expect = Box<dyn Fn(&ServerName<'_>) -> Option<([u8; 32], ServerName<'static>)> + Send + Sync>;

/// As `pinned`, for a handshake that starts before the pin is known. `expect` may wait for it.
pub fn pinned_by(expect: Expect) -> io::Result<TlsConnector> {
    connector(|builder, provider| {
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned { expect, provider }))
            .with_no_client_auth())
    })
}

/// The files for mutual TLS, each in PEM.
#[derive(Clone, Default)]
pub struct Credentials {
    pub authorities: Option<PathBuf>,
    pub chain: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Credentials {
    /// Reads the files each time, so that a long-running program picks up renewed certificates.
    pub(super) fn connector(&self) -> io::Result<TlsConnector> {
        let Self { authorities: Some(authorities), chain: Some(chain), key: Some(key) } = self else {
            return Err(io::Error::other(
                "a tls:// URL needs TELECL_TLS_CA, TELECL_TLS_CERT and TELECL_TLS_KEY",
            ));
        };
        // The parser's own error might quote the key.
        let unreadable = |path: &Path, what| {
            io::Error::other(format!("{} cannot be read as {what} in PEM", path.display()))
        };
        let certificates = |path: &Path| {
            let all: Vec<_> = CertificateDer::pem_file_iter(path).into_iter().flatten().flatten().collect();
            if all.is_empty() { Err(unreadable(path, "certificates")) } else { Ok(all) }
        };
        let (mut roots, chain) = (RootCertStore::empty(), certificates(chain)?);
        roots.add_parsable_certificates(certificates(authorities)?);
        let key = PrivateKeyDer::from_pem_file(key).map_err(|_| unreadable(key, "a private key"))?;
        connector(|builder, _| builder.with_root_certificates(roots).with_client_auth_cert(chain, key))
    }
}

type Builder = ConfigBuilder<ClientConfig, WantsVerifier>;

fn connector(
    trust: impl FnOnce(Builder, Arc<CryptoProvider>) -> Result<ClientConfig, Error>,
) -> io::Result<TlsConnector> {
    let mut provider = backend::default_provider();
    // AES-128 is a quarter faster than the default AES-256, and lanes are bound by the cipher.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    let provider = Arc::new(provider);
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let mut config = builder.and_then(|builder| trust(builder, provider)).map_err(io::Error::other)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

struct Pinned {
    expect: Expect,
    provider: Arc<CryptoProvider>,
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").finish_non_exhaustive()
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (pin, name) = (self.expect)(name).ok_or(CertificateError::UnknownIssuer)?;
        let anchor = chain.iter().chain([leaf]).find(|certificate| fingerprint(certificate) == pin);
        let mut roots = RootCertStore::empty();
        roots.add(anchor.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), self.provider.clone()).build();
        verifier
            .map_err(|_| CertificateError::UnknownIssuer)?
            .verify_server_cert(leaf, chain, &name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
