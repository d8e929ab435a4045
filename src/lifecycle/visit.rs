//! Small errands on an enrolled minion, which leave it running as it is.

use super::context::Context;
use super::goal::Goal;
use super::report::Report;
use super::run::Run;
use crate::config::Plan;
use crate::error::{Code, Error};
use crate::model::{Outcome, PublicPem};

#[derive(Debug, Clone)]
pub enum Errand {
    /// Only see that we can become root on the machine that holds the key.
    Look,
    StageSigningKey(PublicPem),
    UnstageSigningKey,
}

pub async fn visit(context: &Context, plan: &Plan, errand: Errand) -> Report {
    let mut run = Run::new(context, plan);
    let work = async {
        run.claim_id().await?;
        run.settle_earlier_run().await?;
        let target = run.acquire(Goal::Trust).await?.expect("only an enrolment ends before its machine is found");
        run.connect(&target).await?;
        let identity = run.probe().await?.identity;
        let accepted = context.master().await?.keys(&plan.id).await?.accepted;
        if accepted.is_none() || identity.public_key != accepted || identity.drop_in.is_none() {
            return Err(Error::new(Code::IdTaken, "the machine is no longer the minion that provision enrolled")
                .hint("enrol it again with -p PROFILE"));
        }
        match &errand {
            Errand::Look => return Ok(Outcome::Unchanged),
            Errand::StageSigningKey(key) => run.machine().stage_signing_key(Some(key)).await?,
            Errand::UnstageSigningKey => run.machine().stage_signing_key(None).await?,
        }
        Ok(Outcome::Updated)
    };
    let result = context.interruptible(plan, work).await;
    run.finish(result).await
}
