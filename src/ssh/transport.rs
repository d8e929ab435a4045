//! An encrypted session with one hop, up to but not including the login.

use std::io::IsTerminal;
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use russh::client::{self, Handle};
use russh::keys::{Algorithm, PublicKeyOrCertificate};
use russh::{Preferred, cipher, kex};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::host_key::{HostKey, Presented};
use super::route::Hop;
use crate::error::{Code, Error, OrFail, Result, causes};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(12);
const ASKING_PROXY_TIMEOUT: Duration = Duration::from_secs(120);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const NO_ANSWER: &str = "no answer";

pub type Session = Handle<KeyRecorder>;

/// Notes the server's key. The caller judges it before logging in, when a prompt holds up no timer.
pub struct KeyRecorder(Arc<OnceLock<Presented>>, Notices);

/// The lines that the server has sent for the user to read.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
    }
}

impl client::Handler for KeyRecorder {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let shown = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => Presented { key: HostKey::new(key), certificate: None },
            PublicKeyOrCertificate::Certificate(certificate) => Presented {
                key: HostKey::new(&certificate.public_key().clone().into()),
                certificate: Some(certificate.clone()),
            },
        };
        Ok(self.0.get_or_init(|| shown.clone()).key == shown.key)
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut client::Session) -> Result<(), Self::Error> {
        let mut notices = self.1.0.lock().expect("no holder panics");
        notices
            .extend(banner.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| format!("{line:.400}")));
        notices.truncate(15);
        Ok(())
    }
}

/// A session, and the ProxyCommand that carries it.
pub struct Link {
    pub session: Session,
    pub presented: Presented,
    pub notices: Notices,
    _proxy: Option<Child>,
}

pub fn same_type(a: &Algorithm, b: &Algorithm) -> bool {
    a == b || (a.clone().is_rsa() && b.clone().is_rsa())
}

/// The host key types that we take, with the `known` ones first. RSA with SHA-1 is not among them.
pub fn host_key_algorithms(known: &[Algorithm]) -> Vec<Algorithm> {
    let mut all: Vec<Algorithm> =
        Preferred::DEFAULT.key.iter().filter(|key| **key != Algorithm::Rsa { hash: None }).cloned().collect();
    all.sort_by_key(|key| known.iter().position(|known| same_type(known, key)).unwrap_or(usize::MAX));
    all
}

pub fn config(keys: &[Algorithm], certificates: bool, idle_timeout: Duration) -> client::Config {
    let mut exchanges = Preferred::DEFAULT.kex.to_vec();
    exchanges.extend([kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521]);
    // AES-GCM first: it takes half the CPU of ChaCha20.
    let mut ciphers = vec![cipher::AES_128_GCM, cipher::AES_256_GCM];
    ciphers.extend(Preferred::DEFAULT.cipher.iter().filter(|name| **name != cipher::AES_256_GCM));
    client::Config {
        preferred: Preferred {
            kex: exchanges.into(),
            key: keys.to_vec().into(),
            host_key_certificates: if certificates { keys.to_vec() } else { Vec::new() }.into(),
            cipher: ciphers.into(),
            ..Preferred::DEFAULT
        },
        keepalive_interval: Some(idle_timeout / 4),
        keepalive_max: 3,
        ..client::Config::default()
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub async fn handshake(hop: &Hop, via: Option<&Session>, config: client::Config) -> Result<Link> {
    let shake = async {
        let (stream, proxy) = open_stream(hop, via).await?;
        let (shown, notices) = (Arc::new(OnceLock::new()), Notices::default());
        let session =
            client::connect_stream(Arc::new(config), stream, KeyRecorder(shown.clone(), notices.clone())).await;
        let session = session.map_err(|error| handshake_error(hop, &error))?;
        let presented = shown.get().cloned().ok_or_else(|| Error::new(Code::Ssh, "the server showed no host key"))?;
        Ok(Link { session, presented, notices, _proxy: proxy })
    };
    let may_ask = hop.proxy_command.is_some() && std::io::stdin().is_terminal();
    tokio::time::timeout(if may_ask { ASKING_PROXY_TIMEOUT } else { HANDSHAKE_TIMEOUT }, shake)
        .await
        .unwrap_or_else(|_| Err(unreachable(hop, "no SSH server answered")))
}

async fn open_stream(hop: &Hop, via: Option<&Session>) -> Result<(Box<dyn Stream>, Option<Child>)> {
    if let Some(jump) = via {
        let channel =
            match (jump.channel_open_direct_tcpip(&hop.host, hop.port.into(), "127.0.0.1", 0).await, &hop.jump_command)
            {
                // Forwarding comes first, since it works whichever netcat the jump host has.
                (Err(_), Some(command)) => {
                    async {
                        let channel = jump.channel_open_session().await?;
                        channel.exec(false, command.as_str()).await.map(|()| channel)
                    }
                    .await
                }
                (channel, _) => channel,
            };
        let channel = channel.map_err(|error| unreachable(hop, &format!("the jump host says: {error}")))?;
        return Ok((Box::new(channel.into_stream()), None));
    }
    if let Some(command) = &hop.proxy_command {
        // It may ask on the terminal, but Ctrl-C must leave the way open for the undo.
        let mut child = Command::new("sh")
            .args(["-c", &format!("trap '' INT TERM; exec {command}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .or_fail(Code::Ssh, || "can't start the ProxyCommand")?;
        let stream = tokio::io::join(child.stdout.take().expect("piped"), child.stdin.take().expect("piped"));
        return Ok((Box::new(stream), Some(child)));
    }
    Ok((Box::new(dial(hop).await.map_err(|why| unreachable(hop, &why))?), None))
}

/// Gives each address its own time, so that a dead IPv6 route leaves some for IPv4.
async fn dial(hop: &Hop) -> Result<TcpStream, String> {
    let addresses =
        tokio::net::lookup_host((hop.host.as_str(), hop.port)).await.map_err(|_| "the name does not resolve")?;
    let mut why = "the name has no address".to_owned();
    for address in addresses {
        match tokio::time::timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream).map_err(|error| error.to_string()),
            Ok(Err(error)) => why = error.kind().to_string(),
            Err(_) => why = NO_ANSWER.into(),
        }
    }
    Err(why)
}

/// Whether nothing at all was at the address. A machine that refuses a connection is on.
pub fn found_no_machine(error: &Error) -> bool {
    let signs = [NO_ANSWER.into(), std::io::ErrorKind::HostUnreachable.to_string()];
    error.code == Code::Unreachable && signs.iter().any(|sign| error.message.ends_with(&format!(": {sign}")))
}

fn unreachable(hop: &Hop, why: &str) -> Error {
    let by = if hop.proxy_command.is_some() { " by its ProxyCommand" } else { "" };
    Error::new(Code::Unreachable, format!("can't reach {}{by}: {why}", hop.address()))
        .hint("give the address with --host, or add --wait 5m if the machine is still booting")
}

fn handshake_error(hop: &Hop, error: &russh::Error) -> Error {
    match error {
        russh::Error::NoCommonAlgo { kind, theirs, .. } => {
            let message = format!(
                "{} offers no {kind:?} algorithm that is safe to use, only {}",
                hop.address(),
                theirs.join(", ")
            );
            Error::new(Code::Ssh, message).hint("upgrade its SSH server, or enable a current algorithm in it")
        }
        _ => unreachable(hop, &causes(error)),
    }
}
