//! What must hold after any command, however it ended and whatever came before.

use std::collections::{BTreeMap, BTreeSet};

use super::admin::{Admin, Break, Files, MASTER, OLD_VERSION, Ran};
use super::fakes::World;
use crate::model::{Outcome, PublicPem};
use crate::state::Record;

/// A provider, and its id for a machine.
type Server = (String, String);

/// What has happened, as the admin would remember it.
#[derive(Clone, Default)]
pub struct History {
    pub lines: Vec<String>,
    /// Listed by a `-d` as to be destroyed, and not spared by a later one.
    confirmed: BTreeSet<Server>,
    /// Has been on record, and so is not for an undo to destroy.
    established: BTreeSet<Server>,
    /// By id, the host whose key the admin has revoked.
    revoked: BTreeMap<String, String>,
    /// Those whose machine was terminated behind provision's back.
    orphans: Vec<PublicPem>,
}

pub struct Watched {
    pub admin: Admin,
    pub history: History,
}

pub type Snapshot = (World, Files, History);

impl Watched {
    pub fn new() -> Self {
        Self { admin: Admin::new(), history: History::default() }
    }

    pub fn snapshot(&self) -> Snapshot {
        (self.admin.world.get().clone(), self.admin.files(), self.history.clone())
    }

    pub fn restore(&mut self, (world, files, history): &Snapshot) {
        (*self.admin.world.get(), self.history) = (world.clone(), history.clone());
        self.admin.restore(files);
    }

    /// A command, or something that happens outside provision.
    pub fn run(&mut self, line: &str, broken: Option<(Break, usize)>) -> Ran {
        self.history.lines.push(format!("{line} {broken:?}"));
        if self.happen(line) {
            return Ran::default();
        }
        let (before, files, _) = self.snapshot();
        let ran = broken.map_or_else(|| self.admin.run(line), |(how, step)| self.admin.run_broken(line, how, step));
        let after = self.admin.world.get().clone();
        let broken = [
            self.check_destruction(line, &ran, &before, &after),
            self.check_revocations(line, &before, &after),
            self.check_nothing_is_loose(&after),
            self.check_success(line, &ran, &before, &after),
            self.check_failure(line, &ran, (&before, &files), &after),
        ];
        if let Some(why) = broken.into_iter().find_map(Result::err) {
            panic!(
                "broken invariant: {why}\nafter:\n  {}\n{ran:#?}\n{:#?}",
                self.history.lines.join("\n  "),
                self.admin.files()
            );
        }
        ran
    }

    /// Whatever has happened, `recover` leaves nothing unfinished.
    pub fn settle(&mut self) {
        self.admin.world.get().hosts.values_mut().for_each(|host| host.takes_logins = true);
        self.admin.wait_out_joins();
        self.run("recover", None);
        self.run("recover", None).succeeds();
        assert_eq!(self.admin.store().journals().unwrap().whole.len(), 0, "{:#?}", self.history.lines);
    }

    fn happen(&mut self, line: &str) -> bool {
        let mut world = self.admin.world.get();
        match Vec::from_iter(line.split(' '))[..] {
            ["launch", name] if world.servers.values().all(|server| server.name != name) => {
                drop(world.launch("one", name, None))
            }
            ["launch", _] => {}
            ["terminate", name] => {
                for ((at, id), _) in world.servers.clone().iter().filter(|(_, server)| server.name == name) {
                    self.history
                        .orphans
                        .extend(world.hosts[&format!("{at}-{id}")].run.iter().flat_map(|run| run.before.key.clone()));
                    self.history.orphans.extend(world.hosts[&format!("{at}-{id}")].disk.key.clone());
                    world.terminate(at, id);
                }
            }
            [verb @ ("delete-key" | "reject-key"), id] => {
                // A key that a run has yet to prove is that run's to undo.
                if let Some(host) = holder(&world, id).filter(|_| self.admin.known(id).journal.is_none()) {
                    let keys = world.masters.get_mut(MASTER).unwrap().keys.get_mut(id).unwrap();
                    keys.rejected = keys.accepted.take().filter(|_| verb == "reject-key");
                    self.history.revoked.insert(id.into(), host);
                }
            }
            ["provider", name] => self.admin.set_profile(name, "web-[0-9]+"),
            ["signing", state] => world.masters.get_mut(MASTER).unwrap().signs = state == "on",
            ["logins", state] => world.hosts.values_mut().for_each(|host| host.takes_logins = state == "on"),
            ["lose-records"] => self.admin.lose_records(),
            ["wait"] => self.admin.wait_out_joins(),
            _ => return false,
        }
        true
    }

    fn check_destruction(&mut self, line: &str, ran: &Ran, before: &World, after: &World) -> Result<(), String> {
        let is_listed =
            |(at, id): &Server| ran.listing.iter().any(|it| it.contains(&format!("DESTROY the machine {id} at {at}")));
        for (server, was) in before.servers.iter().filter(|(server, _)| !after.servers.contains_key(server)) {
            let is_finishing = line.starts_with("recover") && self.history.confirmed.contains(server);
            let is_undoing = was.attempt.is_some()
                && !self.history.established.contains(server)
                && !line.contains("--keep-machine")
                && line != "sync";
            if !is_listed(server) && !is_finishing && !is_undoing {
                return Err(format!("a destroy that was not confirmed, of {server:?}"));
            }
        }
        if line.contains("--keep-machine") && ran.has_succeeded() {
            self.history
                .confirmed
                .retain(|server| after.servers.get(server).is_some_and(|it| !line.contains(&it.name)));
        }
        self.history.confirmed.extend(before.servers.keys().filter(|server| is_listed(server)).cloned());
        let on_record = self.admin.store().records().unwrap().whole;
        let spared = after.servers.values().filter_map(|server| self.admin.known(&server.name).revoked);
        self.history.established.extend(on_record.into_iter().chain(spared).filter_map(|it| server_of(&it)));
        Ok(())
    }

    fn check_revocations(&mut self, line: &str, before: &World, after: &World) -> Result<(), String> {
        for (id, keys) in &before.masters[MASTER].keys {
            let is_rejected = after.masters[MASTER].keys.get(id).is_some_and(|now| now.rejected == keys.rejected);
            if keys.rejected.is_some() && !is_rejected && !line.contains("--replace") {
                return Err(format!("the rejection of {id} was lifted"));
            }
            let record = self.admin.known(id).record;
            if line.starts_with("-d") && !line.contains("--dry-run") && line.contains(id) && record.is_none() {
                let was_member = |host: &String| before.hosts[host].run.is_none() && host.contains('-');
                self.history.revoked.extend(holder(before, id).filter(was_member).map(|host| (id.clone(), host)));
            }
        }
        if line == "sync" {
            if let Some((id, _)) =
                self.history.revoked.iter().find(|(id, host)| holder(after, id).as_ref() == Some(host))
            {
                return Err(format!("sync let in {id}, which the admin had revoked"));
            }
        } else if line.starts_with("-p") || line.contains("join") {
            self.history.revoked.retain(|id, _| !line.contains(id));
        }
        Ok(())
    }

    fn check_nothing_is_loose(&self, after: &World) -> Result<(), String> {
        for (id, keys) in &after.masters[MASTER].keys {
            let is_held = keys.accepted.as_ref().is_none_or(|key| self.history.orphans.contains(key))
                || holder(after, id).is_some();
            if !is_held && self.admin.known(id).journal.is_none() {
                return Err(format!("the key of {id} is accepted, with no minion and no journal"));
            }
        }
        for (server, it) in after.servers.iter().filter(|(_, it)| it.attempt.is_some()) {
            let known = self.admin.known(&it.name);
            let is_being_made = known.journal.is_some_and(|left| left.record.provider == server.0);
            if !is_being_made && !self.history.established.contains(server) {
                return Err(format!("the machine {server:?} has leaked"));
            }
        }
        Ok(())
    }

    fn check_success(&self, line: &str, ran: &Ran, before: &World, after: &World) -> Result<(), String> {
        let words = Vec::from_iter(line.split(' '));
        let joined = (words[0] == "join" && ran.has_succeeded()).then(|| (words[1], Outcome::Enrolled));
        let succeeded = ran.reports.iter().filter(|report| report.error.is_none() && !ran.was_killed);
        for (id, outcome) in succeeded.map(|report| (report.id.as_str(), report.outcome)).chain(joined) {
            let (known, key, obeying) = (self.admin.known(id), after.accepted(MASTER, id), after.obeying(MASTER, id));
            let recorded = known.record.as_ref().and_then(|record| record.minion.as_ref());
            let works = obeying.len() == 1 && obeying[0].run.is_none() && recorded.map(|it| &it.public_key) == key;
            let holds = match words[0] {
                _ if line.contains("--dry-run") => lasting(before, line) == lasting(after, line),
                _ if outcome == Outcome::Destroyed || words[0] == "-d" => key.is_none() && recorded.is_none(),
                "recover" | "sync" if outcome != Outcome::Enrolled => {
                    key.is_none() || works || self.may_be_silent(id, after)
                }
                "rekey" => works && key != before.accepted(MASTER, id),
                "upgrade" => {
                    works
                        && obeying[0]
                            .disk
                            .agent
                            .as_ref()
                            .is_some_and(|(version, _)| line.contains(OLD_VERSION) == (version == OLD_VERSION))
                }
                "master-install" => after.hosts.values().any(|host| host.disk.master_is_running && host.run.is_none()),
                _ if line.contains("deploy=false") => known.record.is_some(),
                _ if line.contains("agent_only") => {
                    known.record.is_some() && after.hosts.values().any(|host| host.disk.agent.is_some())
                }
                _ => works,
            };
            if !holds {
                return Err(format!("{id} is reported as {outcome}, and is not"));
            }
        }
        let is_listed =
            |(at, id): &&Server| ran.listing.iter().any(|it| it.contains(&format!("DESTROY the machine {id} at {at}")));
        match after.servers.keys().find(is_listed) {
            Some(server) if ran.has_succeeded() && !line.contains("--dry-run") => {
                Err(format!("{server:?} is not destroyed"))
            }
            _ => Ok(()),
        }
    }

    /// Something other than the run that was settled keeps it from answering.
    fn may_be_silent(&self, id: &str, after: &World) -> bool {
        let (known, master) = (self.admin.known(id), &after.masters[MASTER]);
        // No way leads to a joined machine that has died in a run, until it is changed again.
        let is_unsettled = known.record.iter().flat_map(|it| &it.joined).any(|it| it.undone_run.is_some())
            && after.obeying(MASTER, id).iter().any(|host| host.run.is_some());
        let is_locked_out = known
            .record
            .and_then(|it| it.minion)
            .is_some_and(|it| (it.trust == crate::model::Trust::Signed) != master.signs);
        known.journal.is_some()
            || is_locked_out
            || is_unsettled
            || after.accepted(MASTER, id).is_some_and(|key| self.history.orphans.contains(key))
    }

    /// A failure that leaves no journal, and found none, leaves things as they were.
    fn check_failure(
        &self,
        line: &str,
        ran: &Ran,
        (before, files): (&World, &Files),
        after: &World,
    ) -> Result<(), String> {
        let has_journal = |files: &Files| files.keys().any(|path| path.parent().unwrap().ends_with("journal"));
        let found_any = has_journal(files) || before.hosts.values().any(|host| host.run.is_some());
        let is_one_change =
            ["-p", "rekey", "upgrade", "retrust", "master-install"].iter().any(|verb| line.starts_with(verb));
        if ran.first_error().is_none()
            || line.contains("--keep-on-failure")
            || ran.was_killed
            || !is_one_change
            || found_any
            || has_journal(&self.admin.files())
        {
            return Ok(());
        }
        if lasting(before, line) == lasting(after, line) && *files == self.admin.files() {
            Ok(())
        } else {
            Err(format!(
                "a failure has changed things, from\n{:?}\n{files:?}\nto\n{:?}",
                lasting(before, line),
                lasting(after, line)
            ))
        }
    }
}

/// All but nonces, sessions, events, and the keys that minions whom `line` does not name have offered.
fn lasting(world: &World, line: &str) -> impl PartialEq + std::fmt::Debug + use<> {
    let masters = Vec::from_iter(world.masters.values().map(|master| {
        let mut held = master.keys.clone();
        held.retain(|id, keys| {
            keys.pending.take_if(|_| !line.contains(id));
            *keys != Default::default()
        });
        (held, master.pillar.clone())
    }));
    (masters, world.servers.clone(), Vec::from_iter(world.hosts.values().map(|it| (it.disk.clone(), it.run.clone()))))
}

/// The address of the host that has the accepted key of `id`.
fn holder(world: &World, id: &str) -> Option<String> {
    let key = world.accepted(MASTER, id)?;
    world.hosts.iter().find(|(_, host)| host.disk.key.as_ref() == Some(key)).map(|(address, _)| address.clone())
}

fn server_of(record: &Record) -> Option<Server> {
    Some((record.provider.clone(), record.instance_id()?.clone()))
}
