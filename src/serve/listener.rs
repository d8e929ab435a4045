//! Accepts connections, within limits of number and time, until it is told to stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use super::desk::Desk;
use super::limits::{LARGEST_HEADERS, MOST_CONNECTIONS, PATIENCE};
use super::log::Entry;
use super::routes::{Service, router};
use crate::error::{Code, OrFail, Result};
use crate::lifecycle::Context;

pub const DEFAULT_PORT: u16 = 4507;
/// Only the agent's download comes near it.
const LONGEST_CONNECTION: Duration = Duration::from_secs(1800);
const TIME_TO_FINISH: Duration = Duration::from_secs(20);
const REAPING_INTERVAL: Duration = Duration::from_secs(3);

pub async fn serve(context: Arc<Context>, address: SocketAddr) -> Result<()> {
    let desk = Arc::new(Desk::open(context.clone()).await?);
    let tls = TlsAcceptor::from(Arc::new(desk.identity.tls_config()?));
    let (listener, address) = listen(address)
        .or_fail(Code::Usage, || format!("can't listen on {address}"))
        .map_err(|error| error.hint("see whether `provision serve` runs already, or choose another --listen"))?;
    desk.ledger.set_service_address(address)?;
    desk.extend_deadlines().await?;
    desk.log(&Entry {
        decision: "listening",
        message: Some(format!("{address}, key {}", desk.identity.pin())),
        ..Entry::default()
    })?;

    let service = Service { desk, limits: Arc::default(), tasks: TaskTracker::new() };
    let work = async { tokio::join!(accept(listener, tls, &service), keep_house(&service)) };
    context.cancel.run_until_cancelled(work).await;

    service.tasks.close();
    if timeout(TIME_TO_FINISH, service.tasks.wait()).await.is_err() {
        context.events.note("some requests were cut short; their machines will ask again");
    }
    service.desk.log(&Entry { decision: "stopped", ..Entry::default() })
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(1024)?;
    listener.local_addr().map(|address| (listener, address))
}

/// A connection may need a lock and a file beside its socket.
fn room_for_connections() -> usize {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |files| MOST_CONNECTIONS.min(files as usize / 3))
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, service: &Service) {
    let (room, routes) = (Arc::new(Semaphore::new(room_for_connections())), router(service.clone()));
    loop {
        let place = room.clone().acquire_owned().await;
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let from = peer.ip().to_canonical();
        let Some(seat) = service.limits.seat(from) else { continue };
        let connection = converse(stream, tls.clone(), routes.clone().layer(Extension(from)));
        service.tasks.spawn(async move {
            let _ = timeout(LONGEST_CONNECTION, connection).await;
            drop((place, seat));
        });
    }
}

/// A connection that breaks is the caller's concern.
async fn converse(stream: TcpStream, tls: TlsAcceptor, routes: Router) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await else { return };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEADERS).keep_alive(false);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}

async fn keep_house(service: &Service) {
    loop {
        if let Err(error) = service.desk.reap().await {
            service.desk.base.events.warn(format!("a join that is overdue is not revoked yet: {error}"));
            sleep(REAPING_INTERVAL * 4).await;
        }
        service.limits.forget_idle_sources();
        sleep(REAPING_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::io::{Read, Write};
    use std::net::{IpAddr, Ipv4Addr};

    use axum::body::{Body, Bytes};
    use hyper::service::Service as _;
    use secrecy::ExposeSecret;
    use tokio::task::spawn_blocking;
    use tokio::time::Instant;

    use super::*;
    use crate::testing::admin::{Admin, Said, block_on, token_for};

    async fn service(admin: &Admin) -> Service {
        let context = admin.opening("").unwrap().open(Arc::new(Said::default())).unwrap();
        Service {
            desk: Arc::new(Desk::open(context).await.unwrap()),
            limits: Arc::default(),
            tasks: TaskTracker::new(),
        }
    }

    /// The clock stands still while a blocking task runs, so no limit can pass during one.
    #[test]
    fn silent_callers_hold_nobody_up_and_are_dropped_in_time() {
        let admin = Admin::new();
        block_on(async {
            let service = service(&admin).await;
            let tls = TlsAcceptor::from(Arc::new(service.desk.identity.tls_config().unwrap()));
            let (listener, address) = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            let connect = move || {
                let stream = std::net::TcpStream::connect(address).unwrap();
                stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
                stream
            };
            let callers = async {
                let called = spawn_blocking(move || {
                    let (silent, mut last) = (Vec::from_iter((0..300).map(|_| connect())), connect());
                    last.write_all(b"no TLS\r\n").unwrap();
                    assert_ne!(last.read(&mut [0]).unwrap(), 0, "it gets an alert");
                    silent
                });
                let mut silent = called.await.unwrap();
                assert!(service.tasks.len() >= 300);
                sleep(PATIENCE * 2).await;
                spawn_blocking(move || silent.iter_mut().all(|it| it.read(&mut [0]).unwrap() == 0)).await.unwrap()
            };
            tokio::select! {
                () = accept(listener, tls, &service) => unreachable!(),
                are_closed = callers => assert!(are_closed),
            }
        });
    }

    #[test]
    fn a_body_that_never_ends_is_given_up_on() {
        let admin = Admin::new();
        block_on(async {
            let (service, terms) = (service(&admin).await, token_for("web-1"));
            service.desk.ledger.save(&terms).unwrap();
            let request = hyper::Request::post("/v1/claim")
                .header("authorization", format!("Bearer {}", service.desk.identity.sign(&terms.id).expose_secret()))
                .extension(IpAddr::from(Ipv4Addr::LOCALHOST))
                .body(Body::from_stream(futures_util::stream::pending::<Result<Bytes, Infallible>>()));
            let began = Instant::now();
            let response = TowerToHyperService::new(router(service)).call(request.unwrap()).await.unwrap();
            assert_eq!((response.status().as_u16(), began.elapsed()), (408, PATIENCE));
        });
    }
}
