//! An admin who runs commands in a fake world, and may have one broken at any of its steps.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::fakes::{self, FakeNetwork, Provider, Shared};
use crate::commands::rollout::{self, Pace, Rollout, Waves};
use crate::commands::{self, Among, Follower, Opening, Pruning, Target, choose, enrol, recover, rekeying, remove};
use crate::config::{Entry, Role, parse_duration};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Observer};
use crate::fault::TRIPWIRE;
use crate::lifecycle::join::Request;
use crate::lifecycle::policy::relocation::Relocation;
use crate::lifecycle::{Context, Goal, Report, Task};
use crate::master::Matcher;
use crate::model::{MinionId, random_token};
use crate::serve::{self, Desk, Right, Scope, Terms};
use crate::state::{Journal, Known, Store};

/// The config folders of the two masters. Only the first is named, unless a command says otherwise.
pub const MASTER: &str = "/fake/a";
pub const OTHER_MASTER: &str = "/fake/b";
pub const OLD_VERSION: &str = "3006.29";
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Break {
    /// Neither this step nor any later one has an effect.
    Kill,
    /// This step alone fails.
    Fail,
    CtrlC,
}

pub const BREAKS: [Break; 3] = [Break::Kill, Break::Fail, Break::CtrlC];

#[derive(Debug, Default)]
pub struct Ran {
    pub reports: Vec<Report>,
    /// About the command as a whole.
    pub error: Option<Error>,
    /// What a `-d` listed before it began.
    pub listing: Vec<String>,
    /// Its notes and warnings, and any drift.
    pub said: Vec<String>,
    /// What `status` or `doctor` would print as JSON.
    pub rows: Vec<Value>,
    pub steps: usize,
    pub was_killed: bool,
}

impl Ran {
    pub fn first_error(&self) -> Option<&Error> {
        self.error.as_ref().or(self.reports.iter().find_map(|report| report.error.as_ref()))
    }

    pub fn has_succeeded(&self) -> bool {
        self.first_error().is_none() && !self.was_killed
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert!(self.has_succeeded(), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: Code) -> Self {
        assert_eq!(self.first_error().map(|error| error.code), Some(code), "{self:#?}");
        self
    }

    pub fn has_said(&self, text: &str) -> bool {
        format!("{self:?}").contains(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has_said(text), "no {text:?} in {self:#?}");
        self
    }
}

#[derive(Default)]
pub struct Said(Mutex<Vec<String>>);

impl Observer for Said {
    fn observe(&self, _: Option<&MinionId>, event: Event) {
        if let Event::Warning(text) | Event::Note(text) = event {
            self.0.lock().unwrap().push(text);
        }
    }
}

pub type Files = BTreeMap<PathBuf, String>;

pub struct Admin {
    pub world: Shared,
    folder: TempDir,
}

impl Admin {
    /// There are the hosts `metal` and `spare`, and the providers `one` and `two`. A stranger has machines at `two`.
    pub fn new() -> Self {
        // In memory, since each write is flushed.
        let admin = Self { world: Shared::default(), folder: tempfile::tempdir_in("/dev/shm").unwrap() };
        admin.write("provision.toml", "keygen = 'target'\nagent.mirror = 'http://127.0.0.1:1'");
        admin.set_profile("one", "web-[0-9]+");
        let mut world = admin.world.get();
        [MASTER, OTHER_MASTER].iter().for_each(|folder| world.add_master(folder));
        ["metal", "spare"].iter().for_each(|address| world.add_host(address));
        (0..3).for_each(|_| drop(world.launch("two", "strangers-db", None)));
        for version in [OLD_VERSION, "3007.16"] {
            let context = admin.opening("").unwrap().open(Arc::new(Said::default())).unwrap();
            let path = admin.path(version);
            std::fs::write(&path, onedir(version)).unwrap();
            let agent = block_on(context.agents.local(&path, &[], false, &context.events)).unwrap();
            world.agents.insert(agent.sha256.to_string(), version.into());
        }
        drop(world);
        admin
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        crate::durable::write(&self.path(path), text.as_bytes()).unwrap();
    }

    pub fn set_profile(&self, provider: &str, pattern: &str) {
        self.write("profiles/web.toml", &format!("[web]\nprovider = '{provider}'\nid_pattern = '{pattern}'"));
    }

    pub fn store(&self) -> Store {
        Store::new(&self.path("state"))
    }

    pub fn known(&self, id: &str) -> Known {
        self.store().known(&id.parse().unwrap()).unwrap()
    }

    pub fn answers(&self, id: &str) -> bool {
        !self.world.get().obeying(MASTER, id).is_empty()
    }

    /// The records, journals and revocations.
    pub fn files(&self) -> Files {
        let paths = ["machines", "journal", "revoked"]
            .map(|kind| crate::durable::list(&self.path("state").join(kind)).unwrap());
        paths.into_iter().flatten().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
    }

    pub fn restore(&self, files: &Files) {
        self.files().keys().for_each(|path| std::fs::remove_file(path).unwrap());
        files.iter().for_each(|(path, text)| std::fs::write(path, text).unwrap());
    }

    /// As if something else had enrolled its minions.
    pub fn lose_records(&self) {
        self.restore(&Files::new());
    }

    /// Lets the time of each join run out.
    pub fn wait_out_joins(&self) {
        for left in self.store().journals().unwrap().whole {
            self.store().save_journal(&Journal { deadline: left.deadline.map(|_| 1), ..left }).unwrap();
        }
    }

    /// The line is a verb, names, and flags. `KEY=VALUE` stands for `--set`, and `+NAME` for `--master /fake/NAME`.
    pub fn run(&self, line: &str) -> Ran {
        self.run_with(line, |_, _| None)
    }

    /// Breaks it just before the step of this number, counting from 1.
    pub fn run_broken(&self, line: &str, how: Break, step: usize) -> Ran {
        self.run_with(line, move |number, _| (number == step).then_some(how))
    }

    /// Breaks it before the first step at which `is_due`.
    pub fn run_until(&self, line: &str, how: Break, is_due: impl Fn(&str) -> bool + 'static) -> Ran {
        let has_broken = Cell::new(false);
        self.run_with(line, move |_, what| (is_due(what) && !has_broken.replace(true)).then_some(how))
    }

    /// `on_step` is given the number and the name of each step.
    pub fn run_with(&self, line: &str, mut on_step: impl FnMut(usize, &str) -> Option<Break> + 'static) -> Ran {
        let (said, mut ran) = (Arc::new(Said::default()), Ran::default());
        let context = self.opening(line).unwrap().open(said.clone()).unwrap();
        let (steps, is_dead) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(false)));
        let (cancel, count, dead) = (context.cancel.clone(), steps.clone(), is_dead.clone());
        TRIPWIRE.set(Some(Box::new(move |what| {
            count.set(count.get() + 1);
            let how = if dead.get() { Some(Break::Kill) } else { on_step(count.get(), what) };
            dead.set(how == Some(Break::Kill));
            match how {
                Some(Break::CtrlC) => cancel.cancel(),
                Some(_) => return Err(Error::new(Code::ConnectionLost, format!("could not {what}"))),
                None => {}
            }
            Ok(())
        })));
        ran.error = block_on(self.dispatch(&context, line, &mut ran, &is_dead)).err();
        TRIPWIRE.set(None);
        ran.said.extend(said.0.lock().unwrap().drain(..));
        Ran { steps: steps.get(), was_killed: is_dead.get(), ..ran }
    }

    pub fn opening(&self, line: &str) -> Result<Opening> {
        let mut opening = Opening {
            settings: Some(self.path("")),
            state: Some(self.path("state")),
            cache: Some(self.path("cache")),
            config_dir: MASTER.into(),
            network: Some(Arc::new(FakeNetwork(self.world.clone()))),
            ..Opening::default()
        };
        for name in ["one", "two"] {
            opening.custom.insert(name.into(), Arc::new(Provider { name, world: self.world.clone() }));
        }
        let options = &mut opening.options;
        for word in line.split_whitespace() {
            match (word, word.split_once('=')) {
                ("--replace", _) => options.replace = true,
                ("--reimaged", _) => (options.replace, options.reimaged) = (true, true),
                ("rollback", _) => options.rollback = true,
                (_, Some(("--check", function))) => options.check = vec![function.into()],
                ("--takeover", _) => options.takeover = true,
                ("--reinstall", _) => options.reinstall = true,
                ("--dry-run", _) => options.dry_run = true,
                ("--purge", _) => options.purge = true,
                ("--keep-machine" | "sync" | "prune", _) => options.keep_machine = true,
                ("--keep-on-failure", _) => options.keep_on_failure = true,
                (_, Some(("--instance", id))) => options.instance = Some(id.into()),
                (_, Some(_)) if word.starts_with("--") => {}
                (_, Some(_)) => opening.overrides.assign(word)?,
                _ => {
                    opening.masters.extend(word.strip_prefix('+').map(|name| format!("/fake/{name}").parse().unwrap()))
                }
            }
        }
        Ok(opening)
    }

    async fn dispatch(&self, context: &Arc<Context>, line: &str, ran: &mut Ran, is_dead: &Cell<bool>) -> Result<()> {
        let words = Vec::from_iter(
            line.split_whitespace().filter(|word| !word.contains(['=', '+']) && !word.starts_with("--")),
        );
        let ids = |names: &[&str]| Vec::from_iter(names.iter().map(|name| name.parse::<MinionId>().unwrap()));
        let entries = |profile, names| Vec::from_iter(ids(names).into_iter().map(|id| Entry::new(id, profile)));
        let target = |names: &[&str]| match names {
            [] => line.contains("--all").then_some(Target::All),
            ["-G", grain] => Some(Target::Expression(Matcher::Grain, grain.to_string())),
            _ => Some(Target::Names(names.iter().map(|name| name.to_string()).collect())),
        };
        let chosen = async |names, among, profile| choose(context, &target(names).unwrap(), among, profile).await;
        let change = async |names, goal| {
            let chosen = chosen(names, Among::Accepted, None).await?;
            enrol::change(context, &chosen, Task::Enrol(goal)).await
        };
        let flag = |name: &str| line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let number = |name| flag(name).map(|text| text.parse().unwrap());
        let (batch, pause) = (flag("--batch").map(|it| it.parse().unwrap()), flag("--pause").map(parse_duration));
        let waves = Waves { canary: number("--canary"), batch, pause: pause.map_or(Duration::ZERO, Result::unwrap) };
        let at_once = flag("--at-once").map_or(1, |count| count.parse().unwrap());
        let pace = Pace { at_once, max_failures: number("--max-failures"), waves };
        let rollout: Rollout = match words[..] {
            ["-p", profile, ref names @ ..] => enrol::enrolment(context, &entries(Some(profile), names), None).await?,
            ["master-install", ref names @ ..] => {
                enrol::enrolment(context, &entries(Some("saltify"), names), Some(Role::Master)).await?
            }
            ["rekey", ref names @ ..] if waves.are_asked() => {
                let mut rollout = change(names, Goal::Rekey).await?;
                let ids = Vec::from_iter(rollout.jobs.iter().map(|job| job.id.clone()));
                rekeying::leave_out_done(context, &mut rollout.jobs)?;
                rekeying::begin(context, &rollout.jobs).await?;
                rollout::run(context, rollout, pace, |report| ran.reports.push(report)).await;
                return if ran.first_error().is_none() { rekeying::end(context, ids).await } else { Ok(()) };
            }
            ["prune"] => {
                let (most_removals, allow_empty) =
                    (number("--max-removals").unwrap_or(10), line.contains("--allow-empty"));
                let pruning = Pruning {
                    silent_for: Duration::from_secs(30 * 86400),
                    patience: PATIENCE,
                    most_removals,
                    allow_empty,
                };
                let (gone, held_back) =
                    pruning.survey(context, &choose(context, &Target::All, Among::Accepted, None).await?).await?;
                crate::fault::step("confirm the list")?;
                rollout::run(context, pruning.removals(context, gone).await?.into(), pace, |it| ran.reports.push(it))
                    .await;
                return held_back.map_or(Ok(()), Err);
            }
            ["rekey", ref names @ ..] => change(names, Goal::Rekey).await?,
            ["upgrade" | "rollback", ref names @ ..] => change(names, Goal::Upgrade).await?,
            ["move", ref names @ ..] => {
                let to = self.opening("+b")?.open(Arc::new(Said::default()))?.masters.clone();
                let (both, from) = (Arc::new(context.beside(&to)?), context.masters.clone());
                let (chosen, task) = (chosen(names, Among::Accepted, None).await?, Relocation::Move { from, to });
                let rollout = enrol::change(context, &chosen, Task::Relocate(task)).await?;
                rollout::run(&both, rollout, pace, |report| ran.reports.push(report)).await;
                return Ok(());
            }
            ["rename", old, new] => {
                let (job, lines) = commands::renaming(context, &old.parse().unwrap(), &new.parse().unwrap()).await?;
                ran.said.extend(lines);
                vec![job].into()
            }
            ["retrust", ref names @ ..] => change(names, Goal::Trust).await?,
            ["-d", "-p", profile, ref names @ ..] => remove::removal(context, &entries(Some(profile), names)).await?,
            ["-d", ref names @ ..] => {
                remove::removal(context, &chosen(names, Among::Accepted, None).await?.entries).await?
            }
            ["adopt", ref rest @ ..] => {
                let (profile, names) =
                    if let ["-p", profile, names @ ..] = rest { (Some(*profile), names) } else { (None, rest) };
                let chosen = chosen(names, Among::Accepted, profile).await?;
                return commands::adopt(context, &chosen, profile.is_some(), PATIENCE, |it| ran.reports.push(it)).await;
            }
            ["doctor", ref names @ ..] => {
                let verdicts = std::cell::RefCell::new(&mut ran.rows);
                let finished = |verdict| verdicts.borrow_mut().push(json!(verdict));
                if names.is_empty() {
                    finished(commands::checkup(context).await);
                    return Ok(());
                }
                return commands::doctor(context, &chosen(names, Among::Known, None).await?, PATIENCE, finished).await;
            }
            ["recover", ref names @ ..] => recover::recovery(context, &ids(names)).await?,
            ["sync", ref named @ ..] => {
                let (profile, setbacks) = (named.first().unwrap_or(&"web").to_string(), Default::default());
                let mut follower = Follower {
                    profile,
                    most_removals: 10,
                    allow_empty: named.is_empty(),
                    revoke_only: false,
                    pace,
                    setbacks,
                };
                return follower.pass(context, |report| ran.reports.push(report)).await;
            }
            ["status", ref names @ ..] => {
                let all = commands::status(context, target(names).as_ref(), PATIENCE).await?;
                ran.rows.extend(all.iter().map(|status| json!(status)));
                ran.said.extend(all.iter().map(|status| format!("{}: {}", status.id, status.drift.join("; "))));
                let is_well = all.iter().all(|status| status.is_well);
                return if is_well { Ok(()) } else { Err(Error::new(Code::NoAnswer, "silence or drift")) };
            }
            [verb @ ("join" | "half-join"), id, address] => {
                let dies_at = (verb == "half-join").then_some(Request::Proof);
                return self.join(context, [id, address], line.contains("--again"), dies_at, is_dead).await;
            }
            ["serve"] => {
                let desk = Desk::open(context.clone()).await?;
                let extended = if line.contains("--restart") { serve::extend_deadlines(context).await } else { Ok(()) };
                return extended.and(serve::reap(&desk).await);
            }
            _ => panic!("no such command: {line}"),
        };
        ran.listing = remove::listing(&rollout);
        crate::fault::step("confirm")?;
        rollout::run(context, rollout, pace, |report| ran.reports.push(report)).await;
        if words == ["recover"] { recover::tidy(context).await } else { Ok(()) }
    }

    /// A service that is killed loses its reply, and is started again.
    async fn join(
        &self,
        context: &Arc<Context>,
        [id, address]: [&str; 2],
        is_again: bool,
        dies_at: Option<Request>,
        is_dead: &Cell<bool>,
    ) -> Result<()> {
        let desk = Desk::open(context.clone()).await?;
        let terms = match self.known(id).record.and_then(|record| record.token).filter(|_| is_again) {
            Some(token) => desk.ledger.get(&token)?,
            None => Terms { replace: context.options.replace, takeover: context.options.takeover, ..token_for(id) },
        };
        desk.ledger.save(&terms)?;
        let ask = async |request, said: &_| {
            let decided = desk
                .decide(Right::Token(desk.ledger.get(&terms.id)?), request, said, &mut serve::Entry::default())
                .await;
            let unanswered = Error::new(Code::Busy, "no reply");
            if is_dead.replace(false) { Err(unanswered) } else { decided?.ok_or(unanswered) }
        };
        fakes::join(&self.world, address, dies_at, ask).await
    }
}

pub fn token_for(id: &str) -> Terms {
    Terms {
        id: random_token()[..16].into(),
        profile: "saltify".into(),
        scope: Scope::Name(id.parse().unwrap()),
        uses: 1,
        networks: Vec::new(),
        url: "https://10.0.0.1:4507".into(),
        set: Vec::new(),
        replace: false,
        takeover: false,
        created: 0,
        expires: u64::MAX,
        revoked: false,
        spent: Vec::new(),
    }
}

/// Time passes only when all is waiting, and then at once.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap().block_on(work)
}

fn onedir(version: &str) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in [
        ("salt/salt-minion", ""),
        ("salt/salt-call", ""),
        // Enough in common for a delta to be smaller than the whole.
        ("salt/lib/python3.10/os.py", &"\n".repeat(8192)),
        ("salt/bin/python3", "\x7fELF..............\x3e\0"),
        ("salt/lib/python3.10/site-packages/salt/_version.txt", version),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}
