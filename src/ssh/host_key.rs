//! Decides whether the key that a server showed is the machine's, before anything is sent to it.

use std::collections::BTreeMap;

use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::known_hosts::{Entry, Marker};
use super::route::{Hop, UnknownHost};
use crate::error::{Code, Error, Result};
use crate::event::{Events, Prompter};
use crate::model::HostKeyPin;

/// A host's public key, stored in OpenSSH's one-line form.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostKey(PublicKey);

impl HostKey {
    pub fn new(key: &PublicKey) -> Self {
        Self(PublicKey::new(key.key_data().clone(), ""))
    }

    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    pub(super) fn algorithm(&self) -> Algorithm {
        self.0.algorithm()
    }

    fn is(&self, other: &PublicKey) -> bool {
        self.0.key_data() == other.key_data()
    }
}

impl TryFrom<String> for HostKey {
    type Error = russh::keys::ssh_key::Error;

    fn try_from(line: String) -> Result<Self, Self::Error> {
        PublicKey::from_openssh(line.trim()).map(|key| Self::new(&key))
    }
}

impl From<HostKey> for String {
    fn from(key: HostKey) -> Self {
        key.0.to_string()
    }
}

/// Host keys that we accepted before, or had from a provider.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownKeys {
    pub machine: Option<HostKey>,
    /// A key that the machine was about to change to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<HostKey>,
    /// By the name that known_hosts would use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub jumps: BTreeMap<String, HostKey>,
}

/// What a server showed in the key exchange.
#[derive(Debug, Clone)]
pub struct Presented {
    pub key: HostKey,
    pub certificate: Option<Certificate>,
}

pub struct Policy<'a> {
    pub hop: &'a Hop,
    pub is_jump: bool,
    pub entries: Vec<Entry>,
    pub pin: Option<&'a HostKeyPin>,
    pub recorded: Option<&'a HostKey>,
    pub successor: Option<&'a HostKey>,
    /// The record is of another address, so a different key may well be a different machine.
    pub moved: bool,
    pub accept_new: bool,
}

impl Policy<'_> {
    /// Key types that we could recognise, to be asked for first.
    pub fn known_algorithms(&self) -> Vec<Algorithm> {
        let listed =
            self.marked(Marker::HostKey).chain(self.marked(Marker::KeyOfPort22)).map(|entry| entry.key.algorithm());
        self.recorded.map(HostKey::algorithm).into_iter().chain(listed).collect()
    }

    pub fn wants_certificate(&self) -> bool {
        self.pin.is_none() && (self.recorded.is_none() || self.moved) && self.marked(Marker::Authority).next().is_some()
    }

    fn marked(&self, marker: Marker) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.marker == marker)
    }

    pub async fn check(&self, shown: &Presented, prompter: Option<&dyn Prompter>, events: &Events) -> Result<()> {
        if self.recognises(shown)? {
            return Ok(());
        }
        let (host, fingerprint) = (self.name(), shown.key.fingerprint());
        if self.accept_new || self.hop.unknown_host == UnknownHost::Accept {
            events.note(format!("trusting the new host key of {host}, {fingerprint}"));
            return Ok(());
        }
        if let (Some(prompter), UnknownHost::Ask) = (prompter, self.hop.unknown_host) {
            let question =
                format!("{host} is not known. Its {} key is\n  {fingerprint}\nTrust it?", shown.key.algorithm());
            if prompter.confirm(&question).await {
                return Ok(());
            }
        }
        let hint = if self.is_jump {
            "if that is its key, add it to known_hosts, or use --accept-new-host-key".to_owned()
        } else {
            format!("if that is its key, add --host-key {fingerprint}, or use --accept-new-host-key to trust it unseen")
        };
        Err(Error::new(Code::HostKeyUnknown, format!("the host key of {host} is not known: {fingerprint}")).hint(hint))
    }

    /// `false` means that nothing is known of this host; a key that contradicts what is known is an error.
    fn recognises(&self, shown: &Presented) -> Result<bool> {
        let signer = shown.certificate.as_ref().map(Certificate::signature_key);
        let revoked = |entry: &&Entry| shown.key.is(&entry.key) || signer == Some(entry.key.key_data());
        if let Some(entry) = self.marked(Marker::Revoked).find(revoked) {
            let message = format!("the host key of {} is revoked at {}", self.name(), entry.place);
            return Err(Error::new(Code::HostKeyRevoked, message).hint("give the machine a new host key"));
        }
        if let Some(pin) = self.pin {
            let pinned = pin.to_string() == shown.key.fingerprint();
            return if pinned { Ok(true) } else { Err(self.changed(shown, &format!("the pin is {pin}"))) };
        }
        match self.recorded {
            Some(recorded) if *recorded == shown.key || self.successor == Some(&shown.key) => return Ok(true),
            Some(recorded) if !self.moved => {
                return Err(self.changed(shown, &format!("our record has {}", recorded.fingerprint())));
            }
            _ => {}
        }
        let certified = shown.certificate.as_ref().is_some_and(|certificate| self.certifies(certificate));
        let mut listed = self.marked(Marker::HostKey).chain(self.marked(Marker::KeyOfPort22));
        if certified || listed.any(|entry| shown.key.is(&entry.key)) {
            return Ok(true);
        }
        match (self.marked(Marker::HostKey).next(), self.recorded.filter(|_| self.is_jump)) {
            (Some(entry), _) => Err(self.changed(shown, &format!("{} has another", entry.place))),
            (None, Some(recorded)) => Err(self.changed(shown, &format!("our record has {}", recorded.fingerprint()))),
            (None, None) => Ok(false),
        }
    }

    fn certifies(&self, certificate: &Certificate) -> bool {
        let authorities: Vec<_> =
            self.marked(Marker::Authority).map(|entry| entry.key.fingerprint(HashAlg::Sha256)).collect();
        let names_host = |principal: &String| WildMatch::new(principal).matches(&self.hop.principal);
        certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().iter().any(names_host)
            && certificate.validate(&authorities).is_ok()
    }

    fn changed(&self, shown: &Presented, expected: &str) -> Error {
        let fingerprint = shown.key.fingerprint();
        let remedy = if self.is_jump { "correct known_hosts" } else { "pin the new one with --host-key" };
        Error::new(Code::HostKeyChanged, format!("the host key of {} has changed: it shows {fingerprint}, but {expected}", self.name()))
            .hint(format!("someone may be intercepting the connection; if the machine was rebuilt, check its key on its console and {remedy}"))
    }

    fn name(&self) -> String {
        format!("{}{}", if self.is_jump { "jump host " } else { "" }, self.hop.known_as)
    }
}
