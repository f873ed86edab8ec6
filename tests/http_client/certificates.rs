//! HTTPS with a private root and a client certificate. The keys are made anew for each run.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use mcp::{Client, ErrorKind};
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{assert_fails, call, server};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "A private root");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Authority, name: &str) -> (Certificate, KeyPair) {
    let key = KeyPair::generate().unwrap();
    (CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, authority).unwrap(), key)
}

/// Serves those who have a certificate of the authority, under this name.
async fn serve(authority: &Authority, name: &str) -> String {
    #[allow(deprecated, reason = "ring builds in seconds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let ((certificate, key), mut roots) = (issue(authority, name), RootCertStore::empty());
    roots.add(authority.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.into()], key.into());
    let (acceptor, service) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), server().http_service());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            if let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                let service = TowerToHyperService::new(service.clone());
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        }
    });
    url
}

#[tokio::test]
async fn a_private_root_and_a_client_certificate_are_both_needed_and_enough() {
    let authority = authority();
    let (url, (certificate, key)) =
        (serve(&authority, "127.0.0.1").await, issue(&authority, "client"));
    let trusting = || Client::builder().root_certificate(authority.pem());
    let both = format!("{}{}", key.serialize_pem(), certificate.pem()).replace('\n', "\r\n");
    for (chain, key) in [(certificate.pem(), key.serialize_pem()), (both.clone(), both.clone())] {
        let client = trusting().client_certificate(chain, key).connect_http(&url).await.unwrap();
        assert_eq!(call(&client, "whoami").await, "nobody");
    }
    assert_fails(trusting().connect_http(&url).await, ErrorKind::Connection, "127.0.0.1");
    let stranger = Client::builder().root_certificate(self::authority().pem());
    assert_fails(
        stranger.client_certificate(&*both, &*both).connect_http(&url).await,
        ErrorKind::Connection,
        "certificate",
    );
    let misnamed = serve(&authority, "other.test").await;
    assert_fails(
        trusting().client_certificate(&*both, &*both).connect_http(misnamed).await,
        ErrorKind::Connection,
        "not valid for name",
    );
}

#[tokio::test]
async fn what_is_no_pem_is_refused_before_anything_is_sent() {
    let (authority, url) = (authority(), "https://127.0.0.1:9/mcp");
    assert_fails(
        Client::builder().root_certificate(authority.der().to_vec()).connect_http(url).await,
        ErrorKind::Setup,
        "PEM",
    );
    let keyless = Client::builder()
        .root_certificate(authority.pem())
        .client_certificate(authority.pem(), authority.pem());
    assert_fails(keyless.connect_http(url).await, ErrorKind::Setup, "private key");
}
