//! Logs in to a host whose key has been checked.

use std::collections::VecDeque;
use std::time::Duration;

use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Round};
use russh::keys::{HashAlg, PrivateKeyWithHashAlg};
use secrecy::{ExposeSecret, SecretString};

use super::credentials::{Credentials, Passwords};
use super::identities::{self, Holder, Identities, Identity};
use super::route::Hop;
use super::transport::{Link, Notices, Session};
use crate::error::{Code, Error, Result};

/// For the server's answer to one attempt; long enough to touch a hardware key.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const MOST_ROUNDS: usize = 8;
const TURNED_AWAY: &str = "if the machine is still booting, add --wait 5m; otherwise mend what the server says";

/// The server gave a reason, as it does for /run/nologin once it has taken the key or password.
pub fn was_turned_away(error: &Error) -> bool {
    error.hint.as_deref() == Some(TURNED_AWAY)
}

enum Attempt {
    Key(Box<Identity>),
    Password,
}

pub struct Login<'a> {
    session: &'a mut Session,
    notices: &'a Notices,
    hop: &'a Hop,
    credentials: &'a Credentials,
    passwords: &'a mut Passwords,
    identities: Identities,
    /// Which machines a typed password is for.
    scope: &'a str,
    tried: Vec<String>,
    /// The typed passwords that were wrong. `None` if the settings give the password, which then gets one try.
    refused: Option<Vec<SecretString>>,
}

/// On success by a typed password, `passwords.login` holds it. `reconnect` is awaited only if the server falls silent.
pub async fn log_in(
    Link { session, notices, .. }: &mut Link,
    hop: &Hop,
    scope: &str,
    credentials: &Credentials,
    passwords: &mut Passwords,
    reconnect: impl Future<Output = Result<Link>>,
) -> Result<()> {
    let mut identities = identities::gather(hop).await;
    let keys = |list: &mut Vec<Identity>| std::mem::take(list).into_iter().map(Box::new).map(Attempt::Key);
    let mut attempts: VecDeque<Attempt> = keys(&mut identities.chosen).collect();
    let password_at = passwords.login.is_some().then_some(attempts.len());
    attempts.extend(keys(&mut identities.others));
    attempts.insert(password_at.unwrap_or(attempts.len()), Attempt::Password);
    let (tried, refused) = (Vec::new(), passwords.login.is_none().then(Vec::new));
    let mut login = Login { session, notices, hop, credentials, passwords, identities, scope, tried, refused };
    login.run(attempts, reconnect).await
}

async fn answered<T, E>(request: impl Future<Output = Result<T, E>>) -> Option<T> {
    tokio::time::timeout(ANSWER_TIMEOUT, request).await.ok()?.ok()
}

impl Login<'_> {
    async fn run(
        &mut self,
        mut attempts: VecDeque<Attempt>,
        reconnect: impl Future<Output = Result<Link>>,
    ) -> Result<()> {
        let mut result = answered(self.session.authenticate_none(&self.hop.user)).await;
        // What it shows to everyone is no reason.
        let (mut offered, greeting) = (Vec::new(), self.notices.take());
        let mut answered_tries = 0;
        loop {
            match result.take() {
                Some(AuthResult::Success) => return Ok(()),
                Some(AuthResult::Failure { remaining_methods, .. }) if !remaining_methods.is_empty() => {
                    (offered, answered_tries) = (remaining_methods.to_vec(), self.tried.len())
                }
                _ => {}
            }
            let allowed = |attempt: &Attempt| match attempt {
                Attempt::Key(_) => offered.contains(&MethodKind::PublicKey),
                Attempt::Password => {
                    offered.contains(&MethodKind::Password) || offered.contains(&MethodKind::KeyboardInteractive)
                }
            };
            // A server that wants two methods offers the second only after the first, so nothing is dropped.
            let next = attempts.iter().position(allowed).filter(|_| !self.session.is_closed());
            result = match next.and_then(|index| attempts.remove(index)) {
                Some(Attempt::Key(identity)) => self.try_key(*identity).await,
                Some(Attempt::Password) => {
                    // Only one of the two, since each refusal costs seconds and counts towards a lock-out.
                    let is_plain = offered.contains(&MethodKind::Password);
                    let result = if is_plain { self.try_password().await } else { self.try_interactive().await };
                    if let (Some(AuthResult::Failure { partial_success: false, .. }), Some(refused)) =
                        (&result, &mut self.refused)
                        && let Some(wrong) = self.passwords.login.take()
                    {
                        refused.push(wrong);
                        attempts.push_front(Attempt::Password);
                    }
                    result
                }
                None => break,
            };
        }
        let is_silent = answered_tries < self.tried.len() || self.session.is_closed();
        let refusal = self.refusal(&offered, greeting);
        // A server that refuses an account may hang up without a word, just as a machine that goes down does.
        if is_silent && refusal.code == Code::LoginFailed && !was_turned_away(&refusal) {
            reconnect.await.map_err(|error| error.about("the connection was lost during the login"))?;
        }
        Err(refusal)
    }

    async fn try_key(&mut self, identity: Identity) -> Option<AuthResult> {
        let user = &self.hop.user;
        let key = match identity.holder {
            Holder::File(key) => key,
            Holder::EncryptedFile(path, text) => match self.credentials.decrypt(&path, &text, self.passwords).await {
                Ok(key) => key,
                Err(why) => {
                    self.identities.problems.push(format!("{}: {why}", identity.label));
                    return None;
                }
            },
            Holder::Agent(key) => {
                self.tried.push(identity.label);
                let hash = self.rsa_hash(key.algorithm().is_rsa()).await;
                let agent = self.identities.agent.as_mut()?;
                return match identity.certificate {
                    Some(certificate) => {
                        answered(self.session.authenticate_certificate_with(user, certificate, hash, agent)).await
                    }
                    None => answered(self.session.authenticate_publickey_with(user, key, hash, agent)).await,
                };
            }
        };
        self.tried.push(identity.label);
        let hash = self.rsa_hash(key.algorithm().is_rsa()).await;
        let key = PrivateKeyWithHashAlg::new(key, hash);
        match identity.certificate {
            Some(certificate) => answered(self.session.authenticate_openssh_cert(user, key, certificate)).await,
            None => answered(self.session.authenticate_publickey(user, key)).await,
        }
    }

    /// Never SHA-1.
    async fn rsa_hash(&self, is_rsa: bool) -> Option<HashAlg> {
        if !is_rsa {
            return None;
        }
        answered(self.session.best_supported_rsa_hash()).await.flatten().flatten().or(Some(HashAlg::Sha256))
    }

    async fn password(&mut self) -> Option<SecretString> {
        if self.passwords.login.is_none() {
            let prompt = format!("SSH password for {}{}", self.hop.user, self.scope);
            self.passwords.login = self.credentials.ask(&prompt, self.refused.as_deref().unwrap_or_default()).await;
        }
        self.tried.extend(self.passwords.login.is_some().then(|| "the password".into()));
        self.passwords.login.clone()
    }

    async fn try_password(&mut self) -> Option<AuthResult> {
        let password = self.password().await?;
        answered(self.session.authenticate_password(&self.hop.user, password.expose_secret())).await
    }

    async fn try_interactive(&mut self) -> Option<AuthResult> {
        if self.passwords.login.is_none() && self.credentials.prompter().is_none() {
            return None;
        }
        let mut round = answered(self.session.authenticate_keyboard_interactive_start(&self.hop.user, None)).await?;
        let mut password_sent = false;
        for _ in 0..MOST_ROUNDS {
            let prompts = match round {
                Round::Success => return Some(AuthResult::Success),
                Round::Failure { remaining_methods, partial_success } => {
                    return Some(AuthResult::Failure { remaining_methods, partial_success });
                }
                Round::InfoRequest { prompts, .. } => prompts,
            };
            // A round with no prompts needs an answer too.
            let mut answers = Vec::new();
            for prompt in prompts {
                let answer = if !password_sent && prompt.prompt.to_lowercase().contains("password") {
                    password_sent = true;
                    self.password().await?
                } else {
                    // Such as a one-time code, which can't be used twice.
                    let question = format!("{} asks: {}", self.hop.host, prompt.prompt.trim_end_matches([':', ' ']));
                    self.identities.problems.push(question.clone());
                    self.credentials.prompter()?.secret(&question).await?
                };
                answers.push(answer.expose_secret().to_owned());
            }
            round = answered(self.session.authenticate_keyboard_interactive_respond(answers)).await?;
        }
        None
    }

    fn refusal(&mut self, offered: &[MethodKind], greeting: Vec<String>) -> Error {
        let (who, said) = (format!("{}@{}", self.hop.user, self.hop.host), self.notices.take());
        if offered.is_empty() {
            return Error::new(Code::Unreachable, format!("{who} closed the connection before the login"))
                .hint("try again")
                .log(greeting);
        } else if !said.is_empty() {
            let message = format!("{who} refused the login, and says: {:.400}", said.join(" "));
            return Error::new(Code::LoginFailed, message).hint(TURNED_AWAY);
        }
        self.tried.dedup();
        let mut message = match self.tried.as_slice() {
            [] => format!("there is no key or password to log in as {who}"),
            tried => format!("{who} refused the login with {}", tried.join(", ")),
        };
        if self.session.is_closed() {
            message += ", and allows no more tries";
        }
        let methods: Vec<&str> = offered.iter().map(<&str>::from).collect();
        Error::new(Code::LoginFailed, message)
            .hint(format!("the server takes {}; name the user with --host USER@HOST, and a key with -i KEY or a password with ssh.password", methods.join(", ")))
            .log(std::mem::take(&mut self.identities.problems))
    }
}
