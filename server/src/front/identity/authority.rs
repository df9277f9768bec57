//! The server's certificate authority. It signs the front's certificate, tickets, and the credentials in invites. Each
//! invite holds the hash of the authority's certificate, by which its client recognizes the server.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use prost::Message;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use telecl_proto::route::{self, FRONT_NAME, PEER_NAME};
use telecl_proto::v1::{Claims, Credential, Id, Ticket, TicketClaims};

use super::name::{Identity, Name};
use super::principal::Principal;
use super::{clock, invites, revocations};
use crate::state::StateDir;

pub const FILE: &str = "authority.pem";

/// One of these is signed together with the claims, so that the signature is valid for nothing else that the key signs.
const CREDENTIAL_CONTEXT: &[u8] = b"telecl credential v1\0";
const TICKET_CONTEXT: &[u8] = b"telecl ticket v1\0";

/// The front's TLS settings, with a key that lasts until the server stops.
pub struct FrontTls {
    pub config: Arc<rustls::ServerConfig>,
    pub certificate_hash: [u8; 32],
}

pub struct Authority {
    key: KeyPair,
    certificate: CertificateDer<'static>,
}

impl Authority {
    /// Loads the authority from the farm's file, or else from the state directory, where it is made on first use.
    pub fn open(state: &StateDir, given: Option<&Path>) -> Result<Self> {
        let pem = match given {
            Some(path) => std::fs::read_to_string(path).with_context(|| {
                format!("cannot read {}, which is to be a copy of the farm's {FILE}", path.display())
            })?,
            None => state.read_or_create(FILE, || {
                let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
                Ok(key.serialize_pem() + &parameters().self_signed(&key)?.pem())
            })?,
        };
        let parse = || -> Result<Self> {
            Ok(Self {
                key: KeyPair::from_pem(&pem)?,
                certificate: CertificateDer::from_pem_slice(pem.as_bytes())?,
            })
        };
        // The parser's own error might quote the key.
        parse().ok().with_context(|| {
            format!(
                "{} is damaged: restore it, or remove it and invite every client anew",
                given.unwrap_or(&state.path(FILE)).display()
            )
        })
    }

    /// The hash of the authority's certificate, for an invite.
    pub fn pin(&self) -> [u8; 32] {
        route::fingerprint(&self.certificate)
    }

    /// Makes the credential for an invite. The invite is recorded before it is signed, so that none goes unlisted.
    pub fn issue(&self, state: &StateDir, name: &Name, valid_for: Duration) -> Result<Credential> {
        let (issued, expires) =
            (revocations::issuing_time(state, name)?, clock::now().saturating_add(valid_for.as_secs()));
        let claims = Claims { name: name.to_string(), serial: Some(Id::mint()), issued, expires };
        invites::record(state, &claims)?;
        let claims = claims.encode_to_vec();
        let signature = self.key.sign(&[CREDENTIAL_CONTEXT, &claims].concat())?;
        Ok(Credential { claims: claims.into(), signature: signature.into() })
    }

    /// Checks a credential's signature. Returns whom it names, or else a message for the client.
    pub fn verify(&self, token: &str) -> Result<Principal, &'static str> {
        const FOREIGN: &str = "the invite was not issued by this server: ask its operator for a new one";
        let credential = Credential::from_token(token).ok_or(FOREIGN)?;
        let claims: Claims = self
            .signed_claims(CREDENTIAL_CONTEXT, &credential.claims, &credential.signature)
            .ok_or(FOREIGN)?;
        let identity = Identity::Named(claims.name.parse().map_err(|_| FOREIGN)?);
        Ok(Principal { identity, issued: claims.issued, expires: claims.expires })
    }

    pub fn sign_ticket(&self, claims: &TicketClaims) -> Result<Ticket> {
        let claims = claims.encode_to_vec();
        let signature = self.key.sign(&[TICKET_CONTEXT, &claims].concat())?;
        Ok(Ticket { claims: claims.into(), signature: signature.into() })
    }

    /// Gives the claims of a ticket that this authority has signed.
    pub fn verify_ticket(&self, ticket: &Ticket) -> Option<TicketClaims> {
        self.signed_claims(TICKET_CONTEXT, &ticket.claims, &ticket.signature)
    }

    fn signed_claims<M: Message + Default>(
        &self,
        context: &[u8],
        claims: &[u8],
        signature: &[u8],
    ) -> Option<M> {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, self.key.public_key_raw());
        key.verify(&[context, claims].concat(), signature).ok().and_then(|()| M::decode(claims).ok())
    }

    /// Makes a new key. The chain includes the authority's certificate, since an invite holds only its hash.
    pub fn front_tls(&self) -> Result<FrontTls> {
        let key = KeyPair::generate()?;
        let leaf = CertificateParams::new([FRONT_NAME.into(), PEER_NAME.into()])?
            .signed_by(&key, &Issuer::new(parameters(), &self.key))?;
        let config = crate::tls::server(
            vec![leaf.der().clone(), self.certificate.clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            None,
        )?;
        Ok(FrontTls { config, certificate_hash: route::fingerprint(leaf.der()) })
    }

    /// The TLS settings for dialling another front of this authority.
    pub fn peer_tls(&self) -> Result<Arc<rustls::ClientConfig>> {
        crate::tls::client(self.certificate.clone())
    }
}

/// These must never change. The front's certificate takes its issuer's name from here, and that name must match
/// the authority's certificate in existing state directories.
fn parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "TeleCL authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    parameters
}
