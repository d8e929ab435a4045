//! The audit log: a line of JSON for each decision. It names a token by its id, which opens nothing.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::json;

use super::metrics::Metrics;
use crate::durable;
use crate::error::{Code, Error, OrFail, Result};
use crate::event::Events;
use crate::model::MinionId;
use crate::state::Store;

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Entry {
    pub decision: &'static str,
    pub token: Option<String>,
    pub id: Option<MinionId>,
    /// Of a proof, the claim that may join once.
    pub instance: Option<String>,
    pub from: Option<IpAddr>,
    pub fingerprint: Option<String>,
    pub code: Option<Code>,
    pub message: Option<String>,
}

impl Entry {
    pub fn of(decision: &'static str, token: &str) -> Self {
        Self { decision, token: Some(token.to_owned()), ..Self::default() }
    }

    pub(super) fn with_error(self, decision: &'static str, error: &Error) -> Self {
        Self { decision, code: Some(error.code), message: Some(format!("{:.600}", error.message)), ..self }
    }
}

#[derive(Clone)]
pub struct AuditLog {
    folder: PathBuf,
    listeners: Option<(Events, Arc<Metrics>)>,
}

impl AuditLog {
    pub fn new(store: &Store) -> Self {
        Self { folder: store.join_folder(), listeners: None }
    }

    pub(super) fn telling(self, events: &Events, metrics: &Arc<Metrics>) -> Self {
        Self { listeners: Some((events.clone(), metrics.clone())), ..self }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("audit.jsonl")
    }

    /// Writes it, and tells whoever runs the service too.
    pub(super) fn announce(&self, entry: &Entry) -> Result<()> {
        let Some((events, metrics)) = &self.listeners else { return self.write(entry) };
        metrics.count_decision(entry.decision, entry.code);
        let events = entry.id.as_ref().map_or_else(|| events.clone(), |id| events.about(id));
        let mut line = entry.decision.to_owned();
        let token = entry.token.as_ref().map(|token| format!(", token {token}"));
        line.extend(entry.instance.as_ref().map(|instance| format!(", instance {instance}")).or(token));
        line.extend(entry.from.map(|from| format!(", from {from}")));
        line.extend(entry.message.as_ref().map(|message| format!(": {message}")));
        if ["failed", "unapplied"].contains(&entry.decision) {
            events.warn(line)
        } else {
            events.note(line)
        }
        self.write(entry).inspect_err(|error| events.warn(&error.message))
    }

    /// The file is opened for each line, so it can be rotated at any time.
    pub fn write(&self, entry: &Entry) -> Result<()> {
        let mut line =
            json!({"format": FORMAT, "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string()});
        let fields = json!(entry).as_object().cloned().unwrap_or_default();
        line.as_object_mut().expect("an object").extend(fields.into_iter().filter(|(_, value)| !value.is_null()));
        durable::make_folder(&self.folder)?;
        (File::options().create(true).append(true).mode(0o600).open(self.path()))
            .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
            .or_fail(Code::State, || format!("can't write {}", self.path().display()))
    }
}
