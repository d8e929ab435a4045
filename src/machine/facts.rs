//! What the probe found on a machine, and whether an agent can live there.

use crate::agent::Encoding;
use crate::config::Requirement;
use crate::error::{Code, Error, Result};
use crate::model::{AgentFolder, Arch, PublicPem, Sha256Digest, Version};
use crate::ssh::Reply;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Init {
    #[default]
    Systemd,
    OpenRc,
    SysV,
    None,
}

/// The Salt that is on the machine already.
#[derive(Debug, Clone, Default)]
pub struct Installed {
    pub launcher: String,
    pub version: Option<Version>,
    pub is_onedir: bool,
    /// provision pushed it, even if damage has left no `sha256` to say which it was.
    pub is_ours: bool,
    pub sha256: Option<Sha256Digest>,
    /// Those that provision has installed in it.
    pub extensions: Vec<Requirement>,
}

/// The machine's part in any Salt set-up, ours or another's.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub public_key: Option<PublicPem>,
    pub has_private_key: bool,
    pub signing_key: Option<PublicPem>,
    pub master_key: Option<PublicPem>,
    /// From config. An id that the minion only guessed for itself is `cached_id`.
    pub configured_id: Option<String>,
    pub cached_id: Option<String>,
    /// As written in somebody else's config; empty if it spans lines.
    pub foreign_master: Option<String>,
    /// Somebody else's config has `master_finger`.
    pub has_foreign_finger: bool,
    /// The files that somebody else wrote, and that set something.
    pub foreign_config: Vec<String>,
    pub drop_in: Option<String>,
    /// Of the grains that provision last wrote.
    pub applied_grains: Option<Sha256Digest>,
    /// The grains file no longer has them.
    pub grains_differ: bool,
    /// The text of the grains file, and of the grains that provision last wrote, unless one is too large to show.
    pub grain_texts: Option<[String; 2]>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Service {
    pub defined: bool,
    pub enabled: bool,
    pub running: bool,
    pub masked: bool,
    /// Its unit or script is not one that provision wrote.
    pub foreign: bool,
    /// It is in /usr or /lib, and the admin has none in its place.
    pub is_vendors: bool,
    /// It starts whatever agent is in our place for one.
    pub runs_agent: bool,
}

/// A run whose shell has died, and which is neither committed nor undone.
#[derive(Debug, Clone, Default)]
pub struct Abandoned {
    pub run: String,
    /// A daemon that it started still runs, so it may have been proved.
    pub is_serving: bool,
}

/// Any master on the machine.
#[derive(Debug, Clone, Default)]
pub struct LocalMaster {
    pub service: Service,
    pub has_key: bool,
    /// The installed onedir can run one.
    pub has_launcher: bool,
    pub drop_in: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub init: Init,
    pub installed: Option<Installed>,
    /// Where its agent is, or will go.
    pub agent_folder: AgentFolder,
    /// A deb or rpm owns the Salt that is there, or the folder where ours would go.
    pub packaged: bool,
    pub identity: Identity,
    pub service: Service,
    pub master: LocalMaster,
    pub abandoned: Option<Abandoned>,
    /// The address from which the machine saw us come.
    pub client_address: Option<String>,
    probed: Reply,
}

fn unsupported(why: impl Into<String>, hint: &str) -> Error {
    Error::new(Code::UnsupportedMachine, why).hint(hint)
}

/// The value of a one-line YAML scalar, near enough to compare ids.
fn scalar(raw: &str) -> String {
    raw.split(" #").next().unwrap_or_default().trim().trim_matches(['"', '\'']).to_owned()
}

impl Facts {
    pub fn read(reply: Reply, client_address: Option<String>) -> Result<Self> {
        match reply.get("os") {
            Some("Linux") => {}
            Some("Darwin") => {
                return Err(unsupported("the machine runs macOS", "provision enrols Linux machines only"));
            }
            os => {
                let os = os.unwrap_or("an unknown system");
                let windows = ["MINGW", "MSYS", "CYGWIN"].iter().any(|layer| os.starts_with(layer));
                return Err(unsupported(
                    format!("the machine runs {}", if windows { "Windows" } else { os }),
                    "provision enrols Linux machines only",
                ));
            }
        }
        if let Some(tool) = reply.all("lacks").find(|tool| !["tar", "gzip", "zstd", "curl", "xz"].contains(tool)) {
            return Err(unsupported(
                format!("the machine has no `{tool}`"),
                "install it: coreutils, sed and grep, or BusyBox, have all that is needed",
            ));
        }
        let prefix = reply.get("agent_folder").map(|folder| folder.strip_suffix("/salt").unwrap_or_default().parse());
        let agent_folder: AgentFolder = prefix
            .transpose()
            .map_err(|_| {
                unsupported(
                    "/etc/salt/.provision-agent-folder names no folder for an agent",
                    "mend or remove that file",
                )
            })?
            .unwrap_or_default();
        let key = |name| reply.text(name).filter(|text| !text.trim().is_empty()).map(PublicPem::from);
        let service = |name: &str| {
            let is = |state| reply.has(&format!("{name}_{state}"));
            Service {
                defined: is("defined"),
                enabled: is("enabled"),
                running: is("running"),
                masked: is("masked"),
                foreign: is("foreign"),
                is_vendors: is("vendors"),
                runs_agent: is("runs_agent"),
            }
        };
        let drop_in = reply.text("drop_in");
        let our_id = drop_in.iter().flat_map(|text| text.lines()).find_map(|line| line.strip_prefix("id:"));
        Ok(Self {
            init: match reply.get("init") {
                Some("systemd") => Init::Systemd,
                Some("openrc") => Init::OpenRc,
                Some("sysv") => Init::SysV,
                _ => Init::None,
            },
            installed: reply.get("launcher").map(|launcher| Installed {
                launcher: launcher.to_owned(),
                version: reply.get("version").and_then(|text| text.trim().parse().ok()),
                is_onedir: launcher == format!("{agent_folder}/salt-minion"),
                is_ours: reply.has("agent_digest"),
                sha256: reply.get("agent_digest").and_then(|text| text.parse().ok()),
                extensions: reply.all("extension").filter_map(|text| text.parse().ok()).collect(),
            }),
            agent_folder,
            packaged: reply.has("packaged"),
            identity: Identity {
                public_key: key("public_key"),
                has_private_key: reply.has("private_key"),
                signing_key: key("signing_key"),
                master_key: key("master_key"),
                configured_id: our_id.or(reply.get("foreign_id")).map(scalar),
                cached_id: reply.get("cached_id").map(|id| id.trim().to_owned()),
                foreign_master: reply.all("foreign_master").last().map(scalar),
                has_foreign_finger: reply.has("foreign_finger"),
                foreign_config: reply.all("foreign_file").map(str::to_owned).collect(),
                applied_grains: reply.get("applied_grains").and_then(|text| text.parse().ok()),
                grains_differ: reply.has("grains_differ"),
                grain_texts: (!reply.has("grains_are_large"))
                    .then(|| ["grains_now", "grains_applied"].map(|key| reply.text(key).unwrap_or_default())),
                drop_in,
            },
            service: service("service"),
            master: LocalMaster {
                service: service("master"),
                has_key: reply.has("master_has_key"),
                has_launcher: reply.has("master_launcher"),
                drop_in: reply.text("master_drop_in"),
            },
            abandoned: (reply.get("unsettled") == Some("dead")).then(|| Abandoned {
                run: reply.get("unsettled_run").unwrap_or("nameless").to_owned(),
                is_serving: reply.has("unsettled_serves"),
            }),
            client_address,
            probed: reply,
        })
    }

    /// The agent that this machine needs, if there is one.
    pub fn arch(&self) -> Result<Arch> {
        const OWN_SALT: &str = "install salt-minion from the machine's own packages; provision then uses that";
        let arch =
            self.probed.get("arch").unwrap_or_default().parse().map_err(|why: String| unsupported(why, OWN_SALT))?;
        match self.probed.get("libc") {
            Some("musl") => Err(unsupported("Salt's agent needs glibc, and the machine has musl", OWN_SALT)),
            _ => Ok(arch),
        }
    }

    /// Whether the minion's service would go on running another Salt than a new agent.
    pub fn service_misses(&self, new_agent: bool) -> bool {
        let goes_with_package = self.packaged && self.service.is_vendors;
        new_agent && self.service.defined && !goes_with_package && !self.service.runs_agent && self.init != Init::None
    }

    fn has(&self, tool: &str) -> bool {
        !self.probed.all("lacks").any(|lacking| lacking == tool)
    }

    pub fn check_can_pull(&self) -> Result<()> {
        ["curl", "xz", "tar"].into_iter().find(|tool| !self.has(tool)).map_or(Ok(()), |tool| {
            Err(unsupported(
                format!("the machine has no `{tool}`, so it can't pull the agent"),
                "install that, or add --set agent.transfer=push",
            ))
        })
    }

    /// The smallest upload that the machine can unpack.
    pub fn encoding(&self) -> Encoding {
        match (self.has("zstd"), self.has("gzip")) {
            (true, _) => Encoding::Zstd,
            (_, true) => Encoding::Gzip,
            _ => Encoding::Plain,
        }
    }

    fn mounted(&self, key: &str, option: &str) -> bool {
        self.probed.get(key).is_some_and(|options| options.split(',').any(|found| found == option))
    }

    pub fn check_config_is_writable(&self) -> Result<()> {
        if self.mounted("config_mount", "ro") {
            return Err(unsupported("/etc/salt is on a read-only file system", "mount it read-write"));
        }
        Ok(())
    }

    pub fn check_room_for_agent(&self, bytes: u64) -> Result<()> {
        const ELSEWHERE: &str = "or give a first agent another place with agent.prefix";
        let folder = &self.agent_folder;
        for (option, kind, remedy) in
            [("ro", "read-only", "mount it read-write"), ("noexec", "noexec", "mount it with exec")]
        {
            if self.mounted("agent_mount", option) {
                return Err(unsupported(
                    format!("{folder} is on a {kind} file system"),
                    &format!("{remedy}, {ELSEWHERE}"),
                ));
            }
        }
        if self.probed.has("agent_folder_taken") {
            return Err(unsupported(format!("{folder} exists, and is no agent"), "choose another agent.prefix"));
        } else if let Some(open) = self.probed.get("agent_folder_open") {
            let why =
                format!("others than root can write to {open:.200}, and so could replace the agent that root runs");
            return Err(unsupported(why, "choose another agent.prefix"));
        }
        // Python adds bytecode at first start.
        let needed_mib = (bytes >> 20) + 32;
        match self.probed.get("agent_free_kib").and_then(|free| free.parse::<u64>().ok()) {
            Some(free_kib) if free_kib >> 10 < needed_mib => Err(unsupported(
                format!("the agent needs {needed_mib} MiB at {folder}, and {} MiB are free", free_kib >> 10),
                &format!("free some disk space there, {ELSEWHERE}"),
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(lines: &[&str]) -> Result<Facts> {
        let mut reply = Reply::default();
        ["os Linux", "arch x86_64"].iter().chain(lines).for_each(|line| reply.push(&format!("@provision {line}")));
        Facts::read(reply, None)
    }

    #[test]
    fn other_systems_are_named() {
        for (os, name) in [("Darwin", "macOS"), ("MINGW64_NT-10.0", "Windows"), ("FreeBSD", "FreeBSD")] {
            assert!(facts(&[&format!("os {os}")]).unwrap_err().message.ends_with(name));
        }
    }

    #[test]
    fn our_id_outranks_a_foreign_one() {
        let id = |lines| facts(lines).unwrap().identity.configured_id.unwrap();
        assert_eq!(id(&["foreign_id 'old'  # since 2019"]), "old");
        assert_eq!(id(&["foreign_id old", "drop_in id: \"007\""]), "007");
    }
}
