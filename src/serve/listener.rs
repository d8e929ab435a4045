//! Accepts connections, within limits of number and time, until it is told to stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use super::desk::Desk;
use super::limits::{LARGEST_HEADERS, MOST_CONNECTIONS, PATIENCE};
use super::log::Entry;
use super::reaper::{extend_deadlines, reap};
use super::routes::{metrics_router, router};
use super::seats::Seats;
use super::service::{Connection, Service};
use crate::error::{Code, OrFail, Result};
use crate::lifecycle::Context;

pub const DEFAULT_PORT: u16 = 4507;
/// Only the agent's download comes near it.
const LONGEST_CONNECTION: Duration = Duration::from_secs(1800);
const METRICS_CONNECTIONS: usize = 32;
const TIME_TO_FINISH: Duration = Duration::from_secs(20);
const REAPING_INTERVAL: Duration = Duration::from_secs(3);

pub async fn serve(context: Arc<Context>, address: SocketAddr, metrics: Option<SocketAddr>) -> Result<()> {
    let desk = Arc::new(Desk::open(context.clone()).await?);
    let tls = TlsAcceptor::from(Arc::new(desk.keys.tls_config()?));
    let listen_on = |address: SocketAddr, flag: &str| {
        listen(address).or_fail(Code::Usage, || format!("can't listen on {address}")).map_err(|error| {
            error.hint(format!("see whether `provision serve` runs already, or choose another {flag}"))
        })
    };
    let (listener, address) = listen_on(address, "--listen")?;
    let metrics = metrics.map(|address| listen_on(address, "--metrics")).transpose()?;
    desk.ledger.set_service_address(address)?;
    extend_deadlines(&context).await?;
    let message = Some(format!("{address}, key {}", desk.keys.pin()));
    desk.audit.announce(&Entry { decision: "listening", message, ..Entry::default() })?;

    let seats = Seats::new(room_for_connections(), &desk.metrics);
    let service = Service { desk, limits: Arc::default(), tasks: TaskTracker::new() };
    let showing = async {
        let Some((listener, _)) = metrics else { return };
        let (own_seats, routes) =
            (Seats::new(METRICS_CONNECTIONS, &Arc::default()), metrics_router(service.clone(), seats.clone()));
        accept(listener, None, routes, &own_seats, &service).await
    };
    let work = async {
        tokio::join!(
            accept(listener, Some(tls), router(service.clone()), &seats, &service),
            showing,
            keep_house(&service)
        )
    };
    context.cancel.run_until_cancelled(work).await;

    service.tasks.close();
    if timeout(TIME_TO_FINISH, service.tasks.wait()).await.is_err() {
        context.events.note("some requests were cut short; their machines will ask again");
    }
    service.desk.audit.announce(&Entry { decision: "stopped", ..Entry::default() })
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    listener.local_addr().map(|address| (listener, address))
}

/// A connection may need a lock and a file beside its socket.
fn room_for_connections() -> usize {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |files| MOST_CONNECTIONS.min(files as usize / 3))
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    seats: &Arc<Seats>,
    service: &Service,
) {
    let routes = TowerToHyperService::new(routes);
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let from = peer.ip().to_canonical();
        if !service.limits.allow_request(from) {
            service.desk.metrics.count_dropped("request_rate");
            continue;
        }
        let Some(seat) = seats.take(from).map(Arc::new) else { continue };
        let (connection, tls, routes) = (Connection { from, seat: seat.clone() }, tls.clone(), routes.clone());
        let talk = async move {
            let _ = stream.set_nodelay(true);
            let Some(tls) = tls else { return converse(stream, routes, connection).await };
            if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                converse(stream, routes, connection).await;
            }
        };
        service.tasks.spawn(async move { seat.lost.run_until_cancelled(timeout(LONGEST_CONNECTION, talk)).await });
    }
}

/// A connection that breaks is the caller's concern.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: TowerToHyperService<Router>,
    connection: Connection,
) {
    let answer = service_fn(|mut request| {
        request.extensions_mut().insert(connection.clone());
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEADERS).keep_alive(false);
    let _ = http.serve_connection(TokioIo::new(stream), answer).await;
}

async fn keep_house(service: &Service) {
    loop {
        service.desk.forget_old();
        if let Err(error) = reap(&service.desk).await {
            service.desk.current.base.events.warn(format!("a join that is overdue is not revoked yet: {error}"));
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
            let tls = TlsAcceptor::from(Arc::new(service.desk.keys.tls_config().unwrap()));
            let (listener, address) = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            let seats = Seats::new(MOST_CONNECTIONS, &Arc::default());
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
                () = accept(listener, Some(tls), router(service.clone()), &seats, &service) => unreachable!(),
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
            let from = IpAddr::from(Ipv4Addr::LOCALHOST);
            let request = hyper::Request::post("/v1/claim")
                .header("authorization", format!("Bearer {}", service.desk.keys.sign(&terms.id).expose_secret()))
                .extension(Connection { from, seat: Seats::new(2, &Arc::default()).take(from).unwrap().into() })
                .body(Body::from_stream(futures_util::stream::pending::<Result<Bytes, Infallible>>()));
            let began = Instant::now();
            let response = TowerToHyperService::new(router(service)).call(request.unwrap()).await.unwrap();
            assert_eq!((response.status().as_u16(), began.elapsed()), (408, PATIENCE));
        });
    }
}
