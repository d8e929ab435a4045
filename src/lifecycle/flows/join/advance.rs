//! Leads each request to its step.

use std::net::IpAddr;

use super::admission::Admission;
use super::overdue::withdraw;
use super::request::{Progress, Request, Turn};
use super::visit::{Standing, Visit};
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::lifecycle::context::Context;
use crate::lifecycle::policy::unsettled::Intent;
use crate::lifecycle::settle;
use crate::lifecycle::tx::Tx;
use crate::machine::{Facts, join};
use crate::model::{AgentFolder, Sha256Digest};
use crate::ssh::Reply;

const NOTHING: &str = ":";

/// `None` if another request or run has the id. Waiting for it would let one caller hold up all.
pub async fn advance(
    cx: &Context,
    plan: &Plan,
    admission: &dyn Admission,
    request: Request,
    said: &Reply,
    from: Option<IpAddr>,
) -> Result<Option<Progress>> {
    plan.check_can_join()?;
    let facts = Facts::read(said.since("os"), Some(admission.grant().host.clone()))?;
    let key = match said.text("minted") {
        Some(text) => Some(
            keygen::read_public(&text)
                .ok_or_else(|| Error::new(Code::Usage, "the key is not an RSA key of 2048 to 8192 bits"))?,
        ),
        None => facts.identity.public_key.clone(),
    };
    let mut tx = Tx::new(cx, plan, "join");
    tx.record_mut().token = Some(admission.grant().id.clone());
    tx.record_mut().join_run = said.get("run").map(|name| Sha256Digest::of(name).to_string());
    tx.report.host = from.map(|address| address.to_string());
    if !tx.try_open(Intent::Resume).await? {
        return Ok(None);
    } else if request == Request::Offer && plan.agent.folder != AgentFolder::default() && !said.has("told_folder") {
        return Ok(Some(Progress { orders: join::want_agent_in(&plan.agent.folder), decision: None, key }));
    } else if let Some(found) = facts.abandoned.as_ref().filter(|_| request == Request::Offer) {
        let orders = join::settle_first(&found.run, tx.run().judge_abandoned(found, &facts).await?);
        return Ok(Some(Progress { orders, decision: None, key }));
    }
    let mut visit = Visit { tx, admission, said, from, facts, key };
    let (orders, decision) = step(&mut visit, request).await?;
    Ok(Some(Progress { orders, decision, key: visit.key }))
}

async fn step(visit: &mut Visit<'_>, request: Request) -> Result<Turn> {
    let standing = visit.standing().await?;
    Ok(match (request, standing) {
        (Request::Offer, Standing::Enrolled) if visit.holds_its_key() => visit.offer_again().await?,
        (Request::Offer, Standing::Enrolled) => (join::show_nonce("proof"), None),
        (Request::Offer, _) => visit.offer_to_stranger().await?,
        (Request::Claim, _) if standing != Standing::Enrolled || visit.holds_its_key() => {
            (visit.claim(standing).await?, None)
        }
        (Request::Start, Standing::Claimed) => (visit.start()?, None),
        (Request::Proof, Standing::Claimed) => visit.prove().await?,
        (Request::Proof, Standing::Enrolled) => visit.prove_again().await?,
        (Request::Failed, _) if standing == Standing::Claimed || !visit.said.has("minted") => {
            (visit.judge_failure(standing == Standing::Claimed).await?, None)
        }
        (Request::Abandon, Standing::Claimed) => {
            visit.tx.run().save_log(Ok(visit.said.text("whole_log"))).await;
            visit.tx.run().close().await;
            withdraw(&mut visit.tx).await?;
            (NOTHING.into(), Some("abandoned"))
        }
        (Request::Abandon, Standing::Enrolled) => take_back(visit).await?,
        (Request::Abandon, _) => (NOTHING.into(), None),
        _ => {
            return Err(Error::new(
                Code::TokenSpent,
                "no enrolment of this key is under way: it was revoked, or is over",
            )
            .hint("ask for a new token"));
        }
    })
}

/// For a newcomer that never heard that it had proved itself, and is undoing its side.
async fn take_back(visit: &mut Visit<'_>) -> Result<Turn> {
    if !visit.tx.known.record.as_ref().is_some_and(|record| visit.is_the_run_of(record) && !record.kept_its_key()) {
        return Ok((NOTHING.into(), None));
    }
    let tx = &mut visit.tx;
    settle::revoke_keys(tx.run(), visit.key.as_slice()).await?.into_iter().next().map_or(Ok(()), Err)?;
    tx.cx.store.remove_record(&tx.plan.id)?;
    tx.add_to_history(tx.deed("removed", &["revoke its key, since the machine has undone its join".into()]));
    Ok((NOTHING.into(), Some("abandoned")))
}
