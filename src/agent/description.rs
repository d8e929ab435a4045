//! What the cache knows of an agent, and of each file that is made from it.

use serde::{Deserialize, Serialize};

use crate::durable::Stored;
use crate::model::{Arch, Sha256Digest, Version};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Agent {
    pub version: Version,
    pub arch: Arch,
    /// Of the tarball as it was downloaded or given. It names the agent, here and on machines.
    pub sha256: Sha256Digest,
    pub source: String,
    /// It was only given to one run with `--agent FILE`, so any other of its version comes first.
    pub one_off: bool,
    pub added: String,
    pub installed_bytes: u64,
    pub(super) payloads: Vec<Payload>,
    /// Deltas and tight copies, which 0.1.0 would mistake for the others if it shared the cache.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) special_payloads: Vec<Payload>,
}

/// How an upload is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Plain,
    Gzip,
    Zstd,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packing {
    pub encoding: Encoding,
    /// As small as zstd can make it, which takes a minute.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tight: bool,
    /// The agent whose files are left out, for a machine that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Sha256Digest>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Payload {
    #[serde(flatten)]
    pub packing: Packing,
    pub bytes: u64,
    pub sha256: Sha256Digest,
}

impl Stored for Agent {}

impl Agent {
    /// A rebuild such as 3006.9-1 calls itself 3006.9, and is known only by where it came from.
    pub fn is_release(&self, version: &Version) -> bool {
        self.version == *version
            || self.source.contains(&format!("/salt-{version}-onedir-")) && self.version == version.upstream()
    }

    /// Whether a mirror can have its very bytes.
    pub fn is_as_published(&self) -> bool {
        self.source.ends_with(".xz")
    }

    /// One that is packed as `wanted`, or tighter.
    pub fn payload(&self, wanted: &Packing) -> Option<&Payload> {
        let tight = Packing { tight: true, ..wanted.clone() };
        [&tight, wanted].into_iter().find_map(|packing| self.payloads().find(|it| it.packing == *packing))
    }

    pub fn cached_bytes(&self) -> u64 {
        self.payloads().map(|payload| payload.bytes).sum()
    }

    fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.payloads.iter().chain(&self.special_payloads)
    }

    pub(super) fn add_payload(&mut self, payload: Payload) {
        let is_usual = payload.packing == Packing::whole(payload.packing.encoding);
        if is_usual { &mut self.payloads } else { &mut self.special_payloads }.push(payload);
    }

    pub(super) fn remove_payloads(&mut self, goes: impl Fn(&Payload) -> bool) -> Vec<Payload> {
        let usual = self.payloads.extract_if(.., |payload| goes(payload));
        usual.chain(self.special_payloads.extract_if(.., |payload| goes(payload))).collect()
    }
}

impl Encoding {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Gzip, Self::Zstd];

    /// The program that a machine reads it with.
    pub fn unpacker(self) -> &'static str {
        match self {
            Self::Plain => "cat",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }
}

impl Packing {
    /// The verified agent itself, from which all else is made.
    pub const TAR: Self = Self::whole(Encoding::Plain);
    pub const TIGHT: Self = Self { encoding: Encoding::Zstd, tight: true, base: None };

    pub const fn whole(encoding: Encoding) -> Self {
        Self { encoding, tight: false, base: None }
    }

    pub(super) fn file_name(&self) -> String {
        let base = self.base.as_ref().map(|base| format!("-from-{base}")).unwrap_or_default();
        let suffix = match self.encoding {
            Encoding::Plain => "",
            Encoding::Gzip => ".gz",
            Encoding::Zstd => ".zst",
        };
        format!("agent{base}{}.tar{suffix}", if self.tight { "-tight" } else { "" })
    }
}
