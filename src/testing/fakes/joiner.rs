//! What `bootstrap/join.sh` does, on a fake host.

use super::network::FakeShell;
use super::world::Shared;
use crate::error::{Class, Code, Error, Result};
use crate::lifecycle::join::Request;
use crate::model::random_token;
use crate::ssh::Reply;

/// `ask` makes one request of the service. The machine dies, with nothing undone, rather than ask `dies_at`.
pub async fn join(
    world: &Shared,
    address: &str,
    dies_at: Option<Request>,
    mut ask: impl AsyncFnMut(Request, &Reply) -> Result<String>,
) -> Result<()> {
    let (shell, run) = (FakeShell::on(world, address), random_token());
    let (mut earlier, mut orders, mut has_claimed) =
        (format!("@provision run {run}\n"), "introduce\n".to_owned(), false);
    let mut ask_patiently = async |request, report: String| {
        for _ in 0..2 {
            match ask(request, &Reply::of(&report)).await {
                Err(error) if error.class() == Class::Temporary => {}
                answer => return answer,
            }
        }
        ask(request, &Reply::of(&report)).await
    };
    let mut rounds = 0..8;
    let error = loop {
        let (status, latest) = shell.execute(&orders.replace("$RUN", &run))?;
        let said = Reply::of(&latest);
        let request = match said.get("next") {
            _ if said.has("joined") => return Ok(()),
            Some(step) if status == 0 && rounds.next().is_some() => serde_json::from_value(step.into()).unwrap(),
            _ => break Error::new(Code::Machine, "the machine gave up"),
        };
        if dies_at == Some(request) {
            return Err(Error::interrupted());
        }
        has_claimed |= request == Request::Claim;
        let answer = ask_patiently(request, format!("{earlier}{latest}")).await;
        earlier.extend((request != Request::Proof).then_some(latest));
        match answer {
            Ok(next) => orders = next,
            Err(error) => break error,
        }
    };
    shell.execute(&format!("halt_run {run}"))?;
    if has_claimed {
        let _ = ask_patiently(Request::Abandon, earlier).await;
    }
    shell.execute(&format!("undo_run {run}")).and(Err(error))
}
