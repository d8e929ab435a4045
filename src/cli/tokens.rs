//! `provision token …` and `provision serve`

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use secrecy::ExposeSecret;
use serde_json::json;

use super::args::{CommonArgs, CreateArgs, MachineArgs, ServeArgs, TokenCommand, url_of};
use super::setup::{self, usage};
use super::terminal::Terminal;
use crate::config::{Entry, Overrides, Plan, typed_id};
use crate::error::{Code, Result};
use crate::lifecycle::{Context, Options};
use crate::model::{Destination, MinionId, random_token, seconds_since_1970};
use crate::serve::{self, AuditLog, DEFAULT_PORT, Ledger, Scope, ServiceKeys, Terms};
use crate::state::Deed;

/// The settings that mean something for a machine that calls us.
const KEPT_KEYS: [&str; 8] =
    ["minion", "grains", "agent", "keysize", "answer_timeout", "enable_cloud_grains", "apply", "apply_timeout"];

pub async fn serve(args: &ServeArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<()> {
    let machine = MachineArgs { agent: args.agent.clone(), ..MachineArgs::default() };
    serve::serve(setup::context(common, &machine, Options::default(), terminal)?, args.listen, args.metrics).await
}

pub async fn run(command: &TokenCommand, common: &CommonArgs, context: &Context, terminal: &Terminal) -> Result<()> {
    let ledger = Ledger::new(&context.store);
    match command {
        TokenCommand::Create(args) => create(args, common, context, terminal).await,
        TokenCommand::List { all } => {
            let shown = Vec::from_iter(ledger.list()?.into_iter().filter(|terms| *all || terms.state() == "open"));
            if shown.is_empty() {
                context.events.note(if *all {
                    "there are no tokens"
                } else {
                    "no token can be used; --all shows the others"
                });
            }
            show(&shown, terminal);
            Ok(())
        }
        TokenCommand::Revoke { ids } => {
            let mut revoked = Vec::new();
            for id in ids {
                // Somebody who holds only the token has its id too.
                let id = id.trim_start_matches("pvt1_").split('.').next().unwrap_or_default();
                ledger.revoke(id).await.map_err(|error| match error.code {
                    Code::BadToken => {
                        usage(format!("there is no token {id:.16}"), "`provision token list` shows their ids")
                    }
                    _ => error,
                })?;
                AuditLog::new(&context.store).write(&serve::Entry::of("token_revoked", id))?;
                context.add_to_history(Deed::new("token revoke", "revoked", [format!("revoke the token {id}")]));
                revoked.push(ledger.get(id)?);
            }
            show(&revoked, terminal);
            Ok(())
        }
    }
}

async fn create(args: &CreateArgs, common: &CommonArgs, context: &Context, terminal: &Terminal) -> Result<()> {
    let (scope, sample) = match &args.pattern {
        Some(pattern) => (Scope::Pattern(pattern.clone()), MinionId::sample()),
        None => typed_id(args.name.as_deref().unwrap_or_default()).map(|id| (Scope::Name(id.clone()), id))?,
    };
    let (ledger, now) = (Ledger::new(&context.store), seconds_since_1970());
    let mut terms = Terms {
        id: random_token()[..16].to_owned(),
        profile: args.profile.clone(),
        scope,
        uses: args.uses.get().into(),
        networks: args.network.clone(),
        url: String::new(),
        set: kept_settings(args, common)?,
        replace: args.replace,
        takeover: args.line.takeover,
        created: now,
        expires: now + args.ttl.as_secs(),
        revoked: false,
        spent: Vec::new(),
    };
    let plan =
        context.settings.resolve(&Entry::new(sample, Some(&args.profile)), &terms.overrides()?)?.into_outline()?;
    plan.check_can_join()?;
    match &terms.scope {
        Scope::Name(id) => plan.check_id_pattern().and(warn_if_taken(context, id, args.replace).await)?,
        Scope::Pattern(pattern) => pattern.as_meant_if_a_glob().into_iter().for_each(|meant| {
            context.events.warn(format!(
                "--pattern is a regular expression, and `{pattern}` looks like a glob; `{meant}` may be what you mean"
            ))
        }),
    }
    terms.url = args.url.clone().map_or_else(|| default_url(&ledger, &plan), Ok)?;

    let keys = ServiceKeys::open(&context.store).await?;
    AuditLog::new(&context.store)
        .write(&serve::Entry { message: Some(summary(&terms)), ..serve::Entry::of("token_created", &terms.id) })?;
    ledger.save(&terms)?;
    context.add_to_history(Deed::new(
        "token create",
        "created",
        [format!("make the token {}: {}", terms.id, summary(&terms))],
    ));
    let token = keys.sign(&terms.id);
    let command = serve::line_by_token(&token, &terms.url, &keys.pin());
    let user_data = serve::user_data(command.expose_secret());
    if terminal.json {
        let mut shown = as_json(&terms);
        (shown["token"], shown["command"]) = (token.expose_secret().into(), command.expose_secret().into());
        shown["user_data"] = user_data.into();
        terminal.print_json(&shown);
    } else {
        context.events.note(format!("token {}: {}", terms.id, summary(&terms)));
        context.events.note(format!("the machine runs this as root; `provision serve` must answer at {}", terms.url));
        terminal.print_own(if args.line.cloud_init { &user_data } else { command.expose_secret() });
    }
    Ok(())
}

/// What the service is to lay over the profile. It runs elsewhere in the file system.
fn kept_settings(args: &CreateArgs, common: &CommonArgs) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    let agent = args.agent.iter().map(|agent| format!("{}={agent}", setup::agent_key(agent)));
    let apply = args.states.apply.iter().map(|states| format!("apply={states}"));
    for assignment in common.set.iter().cloned().chain(agent).chain(apply) {
        Overrides::default().assign(&assignment)?;
        let (key, value) = assignment.split_once('=').expect("just read");
        if !KEPT_KEYS.contains(&key.split('.').next().unwrap_or_default()) {
            return Err(usage(
                format!("a token can't carry `{key}`"),
                format!("it can carry {}", KEPT_KEYS.join(", ")),
            ));
        }
        kept.push(if key == "agent.file" {
            format!("{key}={}", crate::commands::absolute(value.as_ref())?.display())
        } else {
            assignment
        });
    }
    Ok(kept)
}

/// A token can be made while no master is at hand, so only the record may tell.
async fn warn_if_taken(context: &Context, id: &MinionId, replace: bool) -> Result<()> {
    let record = context.store.record(id)?;
    let keys = match context.master_if_any().await {
        Some(master) => master.keys(id).await.ok(),
        None => None,
    };
    let is_accepted =
        keys.as_ref().map_or(record.as_ref().is_some_and(|it| it.minion.is_some()), |keys| keys.accepted.is_some());
    let why = match record {
        _ if keys.is_some_and(|keys| keys.rejected.is_some()) => "has a rejected key at the master".into(),
        Some(record) if record.created || record.runs_master => {
            format!("is a machine that provision made, or a master, until `provision -d {id}`")
        }
        _ if is_accepted && !replace => "is taken; --replace lets a successor have it".into(),
        _ => return Ok(()),
    };
    context.events.warn(format!("this token can't be used now, since {id} {why}"));
    Ok(())
}

fn default_url(ledger: &Ledger, plan: &Plan) -> Result<String> {
    let listens = ledger.service_address()?;
    let own = listens.map(|address| address.ip()).filter(|address| !address.is_unspecified());
    let host =
        own.map(|address| address.to_string()).or_else(|| plan.minion.get("master")?.as_str().map(str::to_owned));
    let host = host.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let host: Destination = host.parse().map_err(|why: String| usage(why, "add --url https://HOST:PORT"))?;
    Ok(url_of(&host.host, listens.map_or(DEFAULT_PORT, |address| address.port())))
}

fn scope(terms: &Terms) -> String {
    match &terms.scope {
        Scope::Name(id) => id.to_string(),
        Scope::Pattern(pattern) => format!("/{pattern}/"),
    }
}

fn time(seconds: u64) -> String {
    humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

fn summary(terms: &Terms) -> String {
    let uses = if terms.uses == 1 { "one use".into() } else { format!("{} uses", terms.uses) };
    let powers = [(terms.replace, ", replacing its holder"), (terms.takeover, ", with takeover")];
    let powers = String::from_iter(powers.into_iter().filter_map(|(has, words)| has.then_some(words)));
    format!("{uses} for {}{powers}, profile {}, until {}", scope(terms), terms.profile, time(terms.expires))
}

fn as_json(terms: &Terms) -> serde_json::Value {
    let Terms { id, profile, scope, uses, networks, url, spent, .. } = terms;
    let scope = json!(scope);
    json!({
        "token_id": id, "profile": profile, "name": scope["name"], "pattern": scope["pattern"], "state": terms.state(),
        "uses": uses, "spent": spent, "networks": networks, "url": url, "created": time(terms.created), "expires": time(terms.expires),
        "replace": terms.replace, "takeover": terms.takeover,
    })
}

fn show(tokens: &[Terms], terminal: &Terminal) {
    if terminal.json {
        tokens.iter().for_each(|terms| terminal.print_json(&as_json(terms)));
    } else if !tokens.is_empty() {
        let row = |it: &Terms| {
            let used = format!("{}/{}", it.spent.len(), it.uses);
            vec![it.id.clone(), it.state().into(), it.profile.clone(), scope(it), used, time(it.expires)]
        };
        terminal.print_table(
            &["TOKEN", "STATE", "PROFILE", "FOR", "USED", "EXPIRES"],
            &Vec::from_iter(tokens.iter().map(row)),
        );
    }
}
