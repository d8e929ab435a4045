//! Compares what is with what is asked, and settles what this run will do.

use super::agent::NewAgent;
use super::goal::Goal;
use super::pillar::PillarChanges;
use super::prove::Answer;
use super::run::Run;
use super::standing;
use crate::config::Requirement;
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::keygen::KeyPair;
use crate::machine::{Facts, Init, MasterLink, MinionConfig};
use crate::master::{Facts as MasterFacts, Holdings, Link, Master};
use crate::model::{Keys, Outcome, PublicPem, Trust};
use crate::state::Minion;

pub struct Work {
    pub outcome: Outcome,
    pub agent: Option<NewAgent>,
    /// The key that the machine keeps; `None` to mint one.
    pub kept_key: Option<PublicPem>,
    /// The user's own key pair, in place of a new one.
    pub given_key: Option<KeyPair>,
    /// No job has shown yet that this machine is the kept key's holder.
    pub key_in_doubt: bool,
    pub config: Option<MinionConfig>,
    pub extensions: Vec<Requirement>,
    pub pillar: PillarChanges,
    pub take_over: bool,
    pub keys_before: Holdings,
}

impl Run<'_> {
    /// `None` if the minion is as asked, and has proved it.
    pub async fn decide(&mut self, facts: &Facts, goal: Goal) -> Result<Option<Work>> {
        let link = self.context.master().await?;
        standing::check_masters(link, &self.events)?;
        let holdings = link.holdings(&self.plan.id).await?;
        let (master, keys) = (&link.facts, holdings.merged());
        let (options, identity) = (&self.context.options, &facts.identity);
        if self.journal.record.proxy && facts.init != Init::Systemd {
            return Err(Error::new(Code::UnsupportedMachine, "a proxy minion needs systemd")
                .hint("name another machine with --host"));
        }
        standing::check_signing_key(self.plan, master, &self.events)?;

        let (own_key, answer) = match holdings.disagree() {
            true => (None, Answer::Silent),
            false => self.own_key(facts, &keys, master).await?,
        };
        if own_key.is_none() {
            if goal != Goal::Enrol {
                return Err(Error::new(Code::IdTaken, "the machine does not hold this id's accepted key")
                    .hint("enrol it with -p PROFILE"));
            }
            standing::check_id_is_free(&keys, options)?;
            standing::check_machine_is_free(standing::other_identity(&self.plan.id, identity, &keys, master), options)?;
        }

        let enrolled = own_key.is_some();
        let config = self.minion_config(facts, link, enrolled, goal)?;
        let config = config.filter(|config| !enrolled || !differences(config, facts).is_empty());
        let has_salt_files = identity.has_foreign_config
            || (!enrolled && (identity.has_private_key || identity.configured_id.is_some()));
        let agent = self.agent_for_minion(facts, &master.version, enrolled, goal).await?;
        let work = Work {
            extensions: self.missing_extensions(facts, agent.is_some(), goal)?,
            pillar: if goal == Goal::Enrol { self.pillar_changes().await? } else { Vec::new() },
            given_key: if enrolled { None } else { self.given_key().await? },
            outcome: if enrolled { Outcome::Updated } else { Outcome::Enrolled },
            agent,
            kept_key: own_key.filter(|_| goal != Goal::Rekey),
            key_in_doubt: enrolled && answer != Answer::Here,
            take_over: options.takeover && has_salt_files && config.is_some(),
            config,
            keys_before: holdings,
        };

        // Moving an id with the key that it has would leave its old machine trusted.
        if work.given_key.as_ref().is_some_and(|key| work.keys_before.accepted().any(|old| *old == key.public)) {
            return Err(Error::new(Code::IdTaken, "`priv_key` is the key that would be revoked")
                .hint("remove pub_key and priv_key, or first remove the id with -d"));
        }

        let changes = changes(&work, facts, answer);
        let version = work
            .agent
            .as_ref()
            .map(NewAgent::version)
            .or(facts.installed.as_ref().and_then(|salt| salt.version.as_ref()));
        if let Some(version) = version.filter(|version| version.is_newer_than(&master.version)) {
            let risk = format!(
                "the agent, Salt {version}, is newer than the master, {}; Salt does not support that",
                master.version
            );
            self.events.once(Event::Warning, risk);
        }
        (self.report.trust, self.report.agent_version) = (Some(master.trust()), version.cloned());
        if let Some(key) = &work.kept_key {
            self.record_minion(key, master.trust());
        }
        if changes.is_empty() {
            return Ok(None);
        }
        facts.check_config_is_writable()?;
        work.agent.iter().try_for_each(|agent| agent.check_fits(facts, self.plan.agent.transfer))?;
        if let Some(former) =
            identity.configured_id.as_ref().filter(|former| work.take_over && *former != self.plan.id.as_str())
            && self.context.own_records()?.iter().any(|record| record.id.as_str() == former)
        {
            self.events.warn(format!("its former id stays accepted until `provision -d {former} --keep-machine`"));
        }
        self.report.changes.extend(changes);
        if !enrolled {
            self.plan_actions()?;
        }
        Ok(Some(work))
    }

    async fn given_key(&self) -> Result<Option<KeyPair>> {
        let fail = |why| {
            Error::new(Code::Settings, format!("`priv_key` {why}"))
                .hint("remove pub_key and priv_key, and a new pair is made")
        };
        let public = self.plan.public_key.as_deref();
        match self.context.credentials.secrets.resolve_optional("priv_key", self.plan.private_key.as_ref()).await? {
            Some(private) => KeyPair::read(&private, public).map(Some).map_err(fail),
            None => public.map_or(Ok(None), |_| Err(fail("is not set, but `pub_key` is"))),
        }
    }

    pub fn record_minion(&mut self, public_key: &PublicPem, trust: Trust) {
        self.report.fingerprint = Some(public_key.fingerprint());
        self.journal.record.minion =
            Some(Minion { public_key: public_key.clone(), trust, agent_version: self.report.agent_version.clone() });
    }

    /// The accepted key, if this machine is its holder as far as a job through the master can tell.
    async fn own_key(
        &mut self,
        facts: &Facts,
        keys: &Keys,
        master: &MasterFacts,
    ) -> Result<(Option<PublicPem>, Answer)> {
        let Some(key) = standing::claimed_key(&self.plan.id, &facts.identity, keys, master) else {
            return Ok((None, Answer::Silent));
        };
        let ours =
            self.recorded.as_ref().and_then(|record| record.minion.as_ref()).filter(|ours| ours.public_key == *key);
        let locked_out = ours.is_some_and(|ours| ours.trust != master.trust());
        let on_record = ours.map(|_| self.is_recorded_machine());
        // A clone of its disk has its host key too.
        let familiar = on_record == Some(true) && self.is_at_recorded_place();

        let can_not_answer = familiar && (locked_out || !facts.service.running);
        let answer = if can_not_answer { Answer::Silent } else { self.who_answers(familiar).await? };
        let refusal = match answer {
            Answer::Elsewhere => "another machine answers to this id; this one only has a copy of its key",
            Answer::Silent if on_record == Some(false) => {
                "this id's key is on record for another machine; this one has a copy of it"
            }
            _ => return Ok((Some(key.clone()), answer)),
        };
        if self.context.options.replace { Ok((None, answer)) } else { Err(standing::id_taken(refusal)) }
    }

    pub fn minion_config(
        &self,
        facts: &Facts,
        master: &Master,
        enrolled: bool,
        goal: Goal,
    ) -> Result<Option<MinionConfig>> {
        let link = MasterLink {
            trust: master.facts.trust(),
            anchor: master.facts.trust_anchor(),
            addresses: master.links.iter().map(Link::address).collect(),
            shares_one_key: master.shares_one_key(),
            publish_port: master.facts.publish_port,
            return_port: master.facts.return_port,
            transport: &master.facts.transport,
            wants_signed_returns: master.links.iter().any(|link| link.facts.wants_signed_returns),
        };
        let keep_address = enrolled && !(self.context.options.takeover && facts.identity.has_foreign_config);
        match goal {
            Goal::Enrol => MinionConfig::new(self.plan, &link, facts, keep_address).map(Some),
            Goal::Trust => MinionConfig::retrusted(&facts.identity, &link).map(Some),
            Goal::Rekey | Goal::Upgrade => Ok(None),
        }
    }
}

fn differences(config: &MinionConfig, facts: &Facts) -> Vec<String> {
    let identity = &facts.identity;
    let all = [
        (!config.is_trusted_by(identity), format!("make it verify the master ({})", config.trust)),
        (identity.drop_in.as_ref() != Some(&config.drop_in), "write the minion's config".into()),
        (identity.applied_grains.as_deref().unwrap_or_default() != config.grains, "write its grains".into()),
    ];
    all.into_iter().filter_map(|(differs, change)| differs.then_some(change)).collect()
}

fn changes(work: &Work, facts: &Facts, answer: Answer) -> Vec<String> {
    let mut changes = Vec::new();
    if work.take_over {
        changes.push("back up its Salt keys and config".into());
    }
    changes.extend(work.agent.as_ref().map(|agent| format!("install Salt {}", agent.version())));
    changes.extend(work.config.iter().flat_map(|config| differences(config, facts)));
    let extensions = Vec::from_iter(work.extensions.iter().map(Requirement::as_str));
    changes.extend((!extensions.is_empty()).then(|| format!("install {}", extensions.join(", "))));
    changes.extend(work.pillar.first().map(|(_, change)| {
        if change.after.is_some() { "store its pillar" } else { "remove its stored pillar" }.into()
    }));
    if work.kept_key.is_none() {
        let replacing = work.keys_before.accepted().next().is_some();
        changes.push(if replacing { "accept a new key, and revoke the old one" } else { "accept a new key" }.into());
    } else {
        changes.extend(work.keys_before.lacking().map(|master| format!("accept its key at {master}")));
    }
    let survives_reboot = facts.service.enabled || facts.init == Init::None;
    if !changes.is_empty() || answer != Answer::Here || !survives_reboot {
        changes.push(if facts.service.running { "restart the minion" } else { "start the minion" }.into());
    }
    changes
}
