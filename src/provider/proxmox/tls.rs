//! Checks the certificate of a cluster that has an authority of its own.

use std::sync::Arc;

use reqwest::Client;
use sha2::{Digest, Sha256};
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::config::ServerTrust;
use crate::error::Result;
use crate::http::certificates_in;
use crate::provider::kit;

pub fn client(trust: &ServerTrust) -> Result<Client> {
    match trust {
        ServerTrust::System => kit::client(|it| it),
        ServerTrust::Authority(path) => {
            let roots =
                certificates_in(path).map_err(|it| it.hint("copy /etc/pve/pve-root-ca.pem from the cluster"))?;
            kit::client(|it| it.tls_certs_only(roots))
        }
        ServerTrust::Pin(digest) => {
            let provider = Arc::new(crypto::aws_lc_rs::default_provider());
            let pinned = Pinned { digest: *digest, algorithms: provider.signature_verification_algorithms };
            let config = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .expect("it has them");
            let config = config.dangerous().with_custom_certificate_verifier(Arc::new(pinned)).with_no_client_auth();
            kit::client(|it| it.tls_backend_preconfigured(config))
        }
    }
}

/// Believes one certificate, and whoever proves to hold its key.
#[derive(Debug)]
struct Pinned {
    digest: [u8; 32],
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let is_pinned = Sha256::digest(shown)[..] == self.digest;
        is_pinned.then(ServerCertVerified::assertion).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, shown, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, shown, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
