//! One logged-in connection to a machine, through however many hops.

use std::sync::Arc;
use std::time::Duration;

use russh::Channel;
use russh::client::Msg;
use tokio::time::Instant;

use super::credentials::{Credentials, Passwords};
use super::host_key::{KnownKeys, Policy};
use super::route::{self, Hop};
use super::transport::{self, Link, Session};
use super::{auth, known_hosts, revocation};
use crate::config::SshSettings;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::model::Destination;

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// From OpenSSH 9.8, each refused login counts 5 s against our address, and a sum of over 15 s bans it.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(6);

#[derive(Debug, Clone)]
pub struct Target {
    pub destination: Destination,
    pub settings: SshSettings,
    pub known: KnownKeys,
    /// `known` is from when this id had another address.
    pub moved: bool,
    /// How long the machine may take to let us in.
    pub wait: Duration,
    /// It was set up a moment ago, so it may not have taken up its keys yet.
    pub fresh: bool,
}

pub struct Connection {
    links: Vec<Link>,
    /// The keys that were accepted on the way.
    pub keys: KnownKeys,
    /// The name or address after ssh_config.
    pub host: String,
    pub user: String,
    pub port: u16,
    pub(super) credentials: Arc<Credentials>,
    pub(super) passwords: Passwords,
    pub(super) idle_timeout: Duration,
}

impl Connection {
    pub async fn open(target: &Target, credentials: &Arc<Credentials>, events: &Events) -> Result<Self> {
        if let Some(missing) = target.settings.keys.iter().chain(&target.settings.jump_keys).find(|key| !key.exists()) {
            let message = format!("the SSH key {} does not exist", missing.display());
            return Err(Error::new(Code::Settings, message).hint("correct -i, or the setting that names it"));
        }
        let passwords = credentials.passwords(&target.settings).await?;
        let route = route::resolve(&target.destination, &target.settings).await?;
        if let Some(Hop { user, .. }) = route.last().filter(|hop| target.settings.never_escalate && hop.user != "root")
        {
            return Err(Error::new(Code::NoRoot, format!("the login is {user}, and sudo is turned off"))
                .hint("log in as root, or set sudo to true"));
        }
        let deadline = Instant::now() + target.wait;
        let (mut pause, mut refusal) = (Duration::from_millis(250), None::<Error>);
        loop {
            let error = match Self::try_open(target, &route, credentials, passwords.clone(), events).await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            // A booting machine may run sshd before it has its keys. A password is never tried twice.
            let may_be_booting = match error.code {
                Code::Unreachable => true,
                Code::LoginFailed if auth::was_turned_away(&error) && passwords.login.is_none() => true,
                Code::LoginFailed => {
                    passwords.login.is_none()
                        && passwords.jump.is_none()
                        && (target.fresh || credentials.prompter().is_none())
                }
                Code::HostKeyChanged => target.fresh && target.settings.host_key.is_none(),
                _ => false,
            };
            // One quick second try stays well under that sum.
            let is_refused_again = error.code == Code::LoginFailed && refusal.replace(error.clone()).is_some();
            let wait = if is_refused_again { PAUSE_AFTER_REFUSAL } else { pause };
            if !may_be_booting || Instant::now() + wait >= deadline {
                return Err(match refusal.filter(|_| error.code == Code::Unreachable) {
                    Some(refusal) => {
                        let message =
                            format!("{}; since then it may have banned this address ({error})", refusal.message);
                        Error { message, ..refusal }
                    }
                    None => error,
                });
            }
            events.debug(format!("waiting: {error}"));
            tokio::time::sleep(wait).await;
            pause = (pause * 2).min(Duration::from_secs(3));
        }
    }

    async fn try_open(
        target: &Target,
        route: &[Hop],
        credentials: &Arc<Credentials>,
        passwords: Passwords,
        events: &Events,
    ) -> Result<Self> {
        let machine = route.last().expect("a route ends at the machine");
        let mut connection = Self {
            links: Vec::new(),
            keys: KnownKeys::default(),
            host: machine.host.clone(),
            user: machine.user.clone(),
            port: machine.port,
            credentials: credentials.clone(),
            passwords,
            idle_timeout: target.settings.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT).max(Duration::from_secs(1)),
        };
        for (index, hop) in route.iter().enumerate() {
            let is_jump = index + 1 < route.len();
            let policy = Policy {
                hop,
                is_jump,
                entries: known_hosts::lookup(&hop.known_hosts, &hop.known_as).await?,
                pin: target.settings.host_key.as_ref().filter(|_| !is_jump),
                recorded: if is_jump { target.known.jumps.get(&hop.known_as) } else { target.known.machine.as_ref() },
                successor: target.known.successor.as_ref().filter(|_| !is_jump),
                // known_hosts is the only way to renew a jump host's key, so there it outranks the record.
                moved: is_jump || target.moved,
                accept_new: target.settings.accept_new_host_key,
            };
            let _turn = if is_jump { Some(credentials.jump_queues.turn(hop.address()).await) } else { None };
            let mut link = connection.verified_link(&policy, events).await?;
            events.debug(format!(
                "logging in to {}@{}, host key {}",
                hop.user,
                hop.address(),
                link.presented.key.fingerprint()
            ));

            let config = transport::config(&transport::host_key_algorithms(&[]), false, connection.idle_timeout);
            let reconnect =
                Box::pin(transport::handshake(hop, connection.links.last().map(|jump| &jump.session), config));
            if is_jump {
                // The machine's password is not for the hosts on the way.
                let Passwords { passphrase, jump, .. } = connection.passwords.clone();
                let mut own = Passwords { passphrase, login: jump, ..Passwords::default() };
                auth::log_in(&mut link, hop, &format!("@{}", hop.host), credentials, &mut own, reconnect).await?;
                connection.keys.jumps.insert(hop.known_as.clone(), link.presented.key.clone());
            } else {
                auth::log_in(&mut link, hop, "", credentials, &mut connection.passwords, reconnect).await?;
                connection.keys.machine = Some(link.presented.key.clone());
            }
            connection.links.push(link);
        }
        Ok(connection)
    }

    async fn verified_link(&self, policy: &Policy<'_>, events: &Events) -> Result<Link> {
        let mut algorithms = transport::host_key_algorithms(&policy.known_algorithms());
        let mut first_refusal = None;
        loop {
            let config = transport::config(&algorithms, policy.wants_certificate(), self.idle_timeout);
            let link = match transport::handshake(policy.hop, self.last_session(), config).await {
                Ok(link) => link,
                Err(error) => return Err(first_refusal.unwrap_or(error)),
            };
            if let Some(list) = &policy.hop.revoked_keys {
                revocation::check(list, &link.presented, &policy.hop.known_as).await?;
            }
            match policy.check(&link.presented, self.credentials.prompter(), events).await {
                Ok(()) => return Ok(link),
                // A fingerprint doesn't tell its key's type, so a pin may be of another of the server's keys.
                Err(error) if error.code == Code::HostKeyChanged && policy.pin.is_some() => {
                    first_refusal.get_or_insert(error);
                    algorithms.retain(|algorithm| !transport::same_type(algorithm, &link.presented.key.algorithm()));
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn last_session(&self) -> Option<&Session> {
        self.links.last().map(|link| &link.session)
    }

    pub(super) async fn channel(&self) -> Result<Channel<Msg>> {
        let session = self.last_session().expect("a connection has a session");
        match tokio::time::timeout(self.idle_timeout, session.channel_open_session()).await {
            Ok(Ok(channel)) => Ok(channel),
            Ok(Err(russh::Error::ChannelOpenFailure(why))) => {
                Err(Error::new(Code::Ssh, format!("the SSH server refused a session: {why:?}"))
                    .hint("check MaxSessions in its sshd_config"))
            }
            _ => Err(lost()),
        }
    }

    pub async fn close(&self) {
        for link in self.links.iter().rev() {
            let goodbye = link.session.disconnect(russh::Disconnect::ByApplication, "", "");
            // The work is done; a peer that has gone needs no goodbye.
            let _ = tokio::time::timeout(Duration::from_secs(1), goodbye).await;
        }
    }
}

pub(super) fn lost() -> Error {
    Error::new(Code::ConnectionLost, "the SSH connection was lost").hint("run the same command again")
}
