use std::fmt::{self, Display};

use crate::error::{self as inner, Class, Code};

/// What went wrong, and with which machine.
#[derive(Debug, Clone)]
pub struct Error(Box<Failure>);

#[derive(Debug, Clone)]
struct Failure {
    machine: Option<String>,
    cause: inner::Error,
    left: Vec<String>,
}

impl Error {
    /// For a [`Provider`](crate::Provider) to fail with. `message` is shown, so it must hold no secret.
    pub fn provider(message: impl Into<String>) -> Self {
        Self::of(None, inner::Error::new(Code::Provider, message), Vec::new())
    }

    /// Like [`Error::provider`], where trying again may help.
    pub fn provider_unavailable(message: impl Into<String>) -> Self {
        Self::of(None, inner::Error::new(Code::ProviderUnavailable, message), Vec::new())
    }

    /// The stable name that the manual's page on errors explains, such as `id_taken`.
    pub fn code(&self) -> &'static str {
        self.0.cause.code.name()
    }

    /// Whether the same call may succeed later.
    pub fn is_temporary(&self) -> bool {
        self.0.cause.class() == Class::Temporary
    }

    /// What to do about it, in terms of the command's flags and settings.
    pub fn hint(&self) -> Option<&str> {
        self.0.cause.hint.as_deref()
    }

    /// What the machine or the master said, as it came: escape it before it goes to a terminal.
    pub fn log(&self) -> &[String] {
        &self.0.cause.log
    }

    /// What a failed enrolment could not undo or finish. The next call for the same id tries again.
    pub fn left(&self) -> &[String] {
        &self.0.left
    }

    pub(super) fn of(machine: Option<&str>, cause: inner::Error, left: Vec<String>) -> Self {
        Self(Box::new(Failure { machine: machine.map(str::to_owned), cause, left }))
    }

    pub(super) fn into_cause(self) -> inner::Error {
        self.0.cause
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = self.0.machine.as_ref().map_or(String::new(), |id| format!("{id}: "));
        f.write_str(&inner::harmless(&format!("{about}{}", self.0.cause)))
    }
}

impl std::error::Error for Error {}
