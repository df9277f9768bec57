//! The TLS settings that the front and the workers share.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

/// TLS 1.3 for gRPC, with a PKCS #8 `key`.
pub fn server(chain: Vec<CertificateDer<'static>>, key: Vec<u8>) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key).into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // No client resumes.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
