//! HTTP servers within the lab.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{StatusCode, Uri};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Serves until it is dropped.
pub struct Server {
    pub port: u16,
    runtime: Option<Runtime>,
}

impl Server {
    pub fn new(router: Router) -> Self {
        Self::on("127.0.0.1", router)
    }

    pub fn on(address: &str, router: Router) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind((address, 0))).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime
            .spawn(async { axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).await });
        Self { port, runtime: Some(runtime) }
    }

    /// The port at which it serves HTTPS too, as `localhost`. The admin gets `ca.pem` and `server.pem`.
    pub fn with_tls(&self, admin: &super::Admin) -> u16 {
        // As Proxmox's own, the authority states no key usage.
        admin.sh("new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
            $new -subj /CN=authority -keyout ca.key -out ca.pem
            $new -subj /CN=node -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
              -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost");
        let chain = vec![CertificateDer::from_pem_file(admin.path("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(admin.path("server.key")).unwrap();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = config.with_no_client_auth().with_single_cert(chain, key).unwrap();
        let (runtime, acceptor, plain) =
            (self.runtime.as_ref().unwrap(), TlsAcceptor::from(Arc::new(config)), self.port);
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                client.set_nodelay(true).unwrap();
                let accepted = acceptor.accept(client);
                tokio::spawn(async move {
                    let mut server = tokio::net::TcpStream::connect(("127.0.0.1", plain)).await?;
                    tokio::io::copy_bidirectional(&mut accepted.await?, &mut server).await
                });
            }
        });
        port
    }

    pub fn of_folder(folder: String) -> Self {
        Self::new(Router::new().fallback(async move |uri: Uri| {
            tokio::fs::read(format!("{folder}{}", uri.path())).await.map_err(|_| StatusCode::NOT_FOUND)
        }))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// Passes every connection to one server, whatever host was asked for.
pub struct Proxy {
    pub url: String,
    connections: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        Self::on("127.0.0.1", port)
    }

    pub fn on(address: &str, port: u16) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let proxy = Self { url: format!("http://{}", listener.local_addr().unwrap()), connections: Arc::default() };
        let count = proxy.connections.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                count.fetch_add(1, Ordering::Relaxed);
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
                relay(client.try_clone().unwrap(), server.try_clone().unwrap());
                relay(server, client);
            }
        });
        proxy
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

fn relay(mut from: impl Read + Send + 'static, mut to: TcpStream) {
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to).and_then(|_| to.flush());
        let _ = to.shutdown(std::net::Shutdown::Write);
    });
}
