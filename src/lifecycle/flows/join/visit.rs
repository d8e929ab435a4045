//! One request of a join: who asks, and how far that machine has come.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::admission::Admission;
use super::overdue::withdraw;
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::lifecycle::phases::{prove, survey};
use crate::lifecycle::policy::admission::check_vacant;
use crate::lifecycle::policy::standing::Answer;
use crate::lifecycle::policy::{Options, masters};
use crate::lifecycle::tx::Tx;
use crate::machine::{self, Facts, MinionConfig, join};
use crate::master::{Holdings, Pace};
use crate::model::PublicPem;
use crate::ssh::Reply;
use crate::state::{Claims, Joined, Record};

pub struct Visit<'a> {
    pub tx: Tx<'a>,
    pub admission: &'a dyn Admission,
    /// All that the machine has reported. None of it is trusted.
    pub said: &'a Reply,
    pub from: Option<IpAddr>,
    pub facts: Facts,
    pub key: Option<PublicPem>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Stranger,
    Claimed,
    Enrolled,
}

/// Whether the machine has signed its name for this `errand` with `key`, as `say_who` does.
pub fn has_signed(said: &Reply, errand: &str, key: &PublicPem) -> bool {
    let signature = said.get("signature").and_then(|text| hex::decode(text).ok());
    (said.get("run").zip(signature)).is_some_and(|(run, signature)| {
        keygen::has_signed(key, format!("provision {errand} {run}").as_bytes(), &signature)
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Listen {
    ToTheFirst,
    ForACopy,
    /// A minion that is being replaced may answer until the master rotates its key.
    PastOthers,
}

/// Who reads the machine's nonce back, and the orders that take the other jobs back.
pub async fn who_answers(
    tx: &Tx<'_>,
    said: &Reply,
    listen: Listen,
    pace: Pace,
    limit: Duration,
) -> Result<(Answer, String)> {
    let (master, path) = (tx.cx.master().await?, machine::nonce_path(said)?);
    // What a minion says of a missing file must not pass for one.
    let nonce = said.get("nonce").filter(|nonce| nonce.starts_with("nonce-"));
    let nonce = nonce.ok_or_else(|| Error::new(Code::Machine, "could not leave a nonce"))?;
    let mut question = master.question(master.watch_start(&tx.plan.id).await?, &["file.read", path], pace);
    let until = Instant::now() + limit;
    loop {
        let left = until.saturating_duration_since(Instant::now());
        let answer = prove::hear(&mut question, nonce, listen != Listen::ForACopy, left).await?;
        if answer != Answer::Elsewhere || listen != Listen::PastOthers || left.is_zero() {
            return Ok((answer, join::withdraw(&question.unanswered)));
        }
    }
}

impl Visit<'_> {
    pub async fn standing(&mut self) -> Result<Standing> {
        let is_this_join = |record: &Record| {
            record.joined_by() == Some(&self.admission.grant().id)
                && record.profile == self.tx.plan.profile
                && record.minion.as_ref().is_some_and(|minion| Some(&minion.public_key) == self.key.as_ref())
        };
        let is_enrolled = self.tx.known.record.as_ref().is_some_and(is_this_join);
        let left = self.tx.known.journal.clone().filter(|left| left.deadline.is_some() && is_this_join(&left.record));
        // Anybody may know a public key that has been in use.
        if let Some(left) = left.filter(|left| !left.record.kept_its_key() || self.holds_its_key()) {
            let is_its_own = !left.record.kept_its_key() || self.is_the_run_of(&left.record);
            self.tx.run().journal = left;
            if is_its_own {
                return Ok(Standing::Claimed);
            }
            withdraw(&mut self.tx).await?;
            return Err(Error::new(Code::Busy, "an earlier run of this line was cut short, and is undone now"));
        }
        let is_enrolled = is_enrolled && self.tx.cx.master().await?.keys(&self.tx.plan.id).await?.accepted == self.key;
        Ok(if is_enrolled { Standing::Enrolled } else { Standing::Stranger })
    }

    pub fn holds_its_key(&self) -> bool {
        self.key.as_ref().is_some_and(|key| has_signed(self.said, "join", key))
    }

    pub fn is_the_run_of(&self, record: &Record) -> bool {
        self.said.get("run").is_some_and(|run| record.joined_in(run))
    }

    pub fn claims(&self) -> Claims {
        machine::claims_of_joiner(&self.said.since("os"), self.from)
    }

    /// Makes this run's record that of the enrolled minion, with what is new about its machine.
    pub fn keep_record(&mut self) {
        let Some(record) = self.tx.known.record.clone() else { return };
        let earlier = record.joined.clone().unwrap_or_default();
        let vouched = self.admission.grant().voucher.as_ref().map(|voucher| voucher.vouched.clone());
        *self.tx.record_mut() = Record { joined: Some(Joined { claims: self.claims(), vouched, ..earlier }), ..record };
    }

    pub fn options(&self) -> Options {
        let grant = self.admission.grant();
        Options { replace: grant.replace, takeover: grant.takeover, ..Options::default() }
    }

    /// Every refusal of a minion that keeps its key.
    pub async fn check_is_settled(&self) -> Result<Holdings> {
        let Tx { cx, plan, known, .. } = &self.tx;
        if known.journal.is_some() {
            return Err(Error::new(Code::IdTaken, "a run for this id is unfinished")
                .hint(format!("have the admin run `provision recover {}`", plan.id)));
        }
        survey::fit_master(cx, plan).await?.holdings(&plan.id).await
    }

    /// Every refusal of a newcomer that needs no key.
    pub async fn check_vacancy(&self) -> Result<Holdings> {
        let Tx { cx, plan, known, .. } = &self.tx;
        plan.check_id_pattern()?;
        self.admission.check_usable()?;
        let master = survey::fit_master(cx, plan).await?;
        let (holdings, mut options) = (master.holdings(&plan.id).await?, self.options());
        let keys = holdings.merged();
        if let Some(accepted) = keys.accepted.as_ref().filter(|_| !options.replace) {
            options.replace = self.succeeds_holder_of(accepted).await?;
        }
        check_vacant(&plan.id, &options, known, &cx.masters, &keys, &self.facts.identity, &master.facts)?;
        Ok(holdings)
    }

    /// Whether the platform says that the machine which has the id by this key has gone.
    async fn succeeds_holder_of(&self, key: &PublicPem) -> Result<bool> {
        let Tx { cx, plan, known, .. } = &self.tx;
        let is_holders = |record: &&Record| record.minion.as_ref().is_some_and(|minion| minion.public_key == *key);
        let former = known.record.as_ref().filter(is_holders).filter(|record| record.profile == plan.profile);
        let Some((voucher, former)) = self.admission.grant().voucher.as_ref().zip(former) else { return Ok(false) };
        match &former.instance {
            _ if former.vouched().is_some_and(|vouched| voucher.vouched.succeeds(vouched)) => Ok(true),
            Some(instance) if former.has_provider_of(plan) => cx.provider(plan).await?.has_gone(instance).await,
            _ => Ok(false),
        }
    }

    pub async fn config(&self, keeps_address: bool) -> Result<MinionConfig> {
        MinionConfig::new(self.tx.plan, &masters::link(&self.tx.cx.master().await?.links), &self.facts, keeps_address)
    }

    /// For the history.
    pub fn changes(&self) -> Vec<String> {
        let (grant, from) =
            (self.admission.grant(), self.from.map_or(String::new(), |address| format!(" from {address}")));
        let right = if grant.voucher.is_some() { "its identity" } else { "the token" };
        let change = match self.tx.record().kept_its_key() {
            true => "bring it in line with its profile, as asked",
            false => "accept a new key",
        };
        vec![format!("{change}{from}, by {right} {}", grant.id)]
    }
}
