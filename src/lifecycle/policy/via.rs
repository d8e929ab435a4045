//! Whether a machine is reached by SSH, or through its own minion.

use super::asked::{Goal, Options};
use crate::config::{Plan, Role, Via};
use crate::error::{Code, Error, Result};
use crate::model::PublicPem;
use crate::state::Record;

/// The key of the minion to go through, or `None` for SSH.
pub fn minions_key<'a>(
    plan: &Plan,
    goal: Goal,
    options: &Options,
    recorded: Option<&'a Record>,
) -> Result<Option<&'a PublicPem>> {
    let minion = recorded.and_then(|record| record.minion.as_ref());
    let obstacle = match recorded {
        _ if minion.is_none() => Some("it is not on record as a minion; `provision adopt` puts it there"),
        _ if options.replace || options.takeover => Some("--replace and --takeover need a login"),
        Some(record) if record.proxy || plan.proxy.is_some() => Some("it is a proxy minion"),
        _ if goal == Goal::Enrol && plan.role != Role::Minion => Some("this is no change to its minion"),
        _ => None,
    };
    let is_usual = recorded.is_some_and(|record| record.login.is_none())
        && !options.names_host
        && options.instance.is_none()
        && plan.member.is_none();
    match (plan.via, obstacle) {
        // As a profile's setting, it is for the changes that can go that way.
        (Some(Via::Salt), Some(why)) if options.names_way => {
            Err(Error::new(Code::Usage, format!("it can't be changed over Salt: {why}")).hint("use --via ssh"))
        }
        (Some(Via::Salt), None) => Ok(minion.map(|minion| &minion.public_key)),
        (None, None) if is_usual => Ok(minion.map(|minion| &minion.public_key)),
        _ => Ok(None),
    }
}
