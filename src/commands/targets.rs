//! From what the admin typed to the minions that are meant. Every command for existing minions comes through here.

use indexmap::IndexMap;

use crate::config::{Entry, Inventory};
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;
use crate::master::Matcher;
use crate::model::MinionId;
use crate::state::Record;

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Debug, Clone)]
pub enum Target {
    /// Ids, and Salt's globs.
    Names(Vec<String>),
    /// Those that the names pick from the file, or all of it.
    File(Inventory, Vec<String>),
    Expression(Matcher, String),
    All,
}

/// Among which ids a glob or `--all` chooses. Any other expression is always about the accepted ones.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Among {
    Accepted,
    /// For a look: also any other key of the master, and any record.
    Known,
    /// The master is not asked, so there need be none.
    Records,
}

#[derive(Default)]
pub struct Chosen {
    pub entries: Vec<Entry>,
    /// Ids that the master has and that are no [`MinionId`], so that they can only be looked at.
    pub odd_ids: Vec<String>,
    /// The admin has not spelt out each one.
    pub by_pattern: bool,
    /// The minions' own word has chosen them.
    pub by_claim: bool,
}

impl Chosen {
    /// A map or a profile may make an id longer than its name.
    pub fn by_id(&self, context: &Context) -> Result<IndexMap<MinionId, &Entry>> {
        let id = |entry: &Entry| match entry.profile {
            Some(_) => Ok(context.settings.resolve(entry, &context.overrides)?.into_outline()?.id),
            None => Result::<_>::Ok(entry.name.clone()),
        };
        self.entries.iter().map(|entry| Ok((id(entry)?, entry))).collect()
    }

    pub fn all_ids(&self, context: &Context) -> Result<Vec<String>> {
        Ok(self.by_id(context)?.keys().map(MinionId::to_string).chain(self.odd_ids.clone()).collect())
    }

    /// An error for each of the odd ids.
    pub fn left_out(&self) -> impl Iterator<Item = Error> {
        self.odd_ids.iter().filter_map(|id| id.parse::<MinionId>().err()).map(|why| {
            Error::new(Code::BadId, format!("it is left out: {why}")).hint("use salt-key for it, or give it another id")
        })
    }
}

/// The entry by which to reach a machine on record, unless the record has a better one.
pub fn entry_for<'a>(record: &Record, chosen: &'a Entry) -> Option<&'a Entry> {
    (chosen.listing.is_some() || (record.login.is_none() && record.listing.is_none())).then_some(chosen)
}

/// `profile` takes the place of each entry's own.
pub async fn choose(context: &Context, target: &Target, among: Among, profile: Option<&str>) -> Result<Chosen> {
    let choosing = async {
        let mut choice = Choice { context, among, entries: IndexMap::new(), chosen: Chosen::default() };
        match target {
            Target::File(inventory, names) => {
                choice.chosen.entries = context.select(inventory, names).await?;
                choice.chosen.by_pattern = names.iter().any(|name| name.contains(WILDCARDS));
            }
            Target::Names(names) => {
                for name in names {
                    match Entry::typed(name, None) {
                        Err(_) if name.contains(WILDCARDS) => choice.add_matching(Matcher::Glob, name).await?,
                        entry => drop(choice.entries.insert(name.clone(), entry?)),
                    }
                }
            }
            Target::Expression(kind, expression) => choice.add_matching(*kind, expression).await?,
            Target::All => choice.add_matching(Matcher::Glob, "*").await?,
        }
        choice.chosen.entries.extend(choice.entries.into_values());
        Result::<_>::Ok(choice.chosen)
    };
    let mut chosen = context.cancel.run_until_cancelled(choosing).await.ok_or_else(Error::interrupted)??;
    if let Some(profile) = profile {
        chosen.entries.iter_mut().for_each(|entry| entry.profile = Some(profile.into()));
    }
    Ok(chosen)
}

struct Choice<'a> {
    context: &'a Context,
    among: Among,
    /// By what was typed, so that each is there once.
    entries: IndexMap<String, Entry>,
    chosen: Chosen,
}

impl Choice<'_> {
    async fn add_matching(&mut self, kind: Matcher, expression: &str) -> Result<()> {
        let (context, is_glob) = (self.context, kind == Matcher::Glob);
        let mut matched = Default::default();
        if self.among != Among::Records || !is_glob {
            let master = context.master().await?;
            // Of a change, the list must be whole.
            (self.among == Among::Accepted).then(|| master.check_all_reached()).transpose()?;
            matched = master.matching(kind, expression).await?;
        }
        if let Some(glob) = glob::Pattern::new(expression).ok().filter(|_| is_glob) {
            matched.ids.extend(self.unaccepted().await?.into_iter().filter(|id| glob.matches(id)));
        }
        if matched.ids.is_empty() {
            let (what, hint) = match (self.among, kind) {
                (Among::Records, Matcher::Glob) => ("record", "`provision status` lists the minions on record"),
                (_, Matcher::Glob) => ("minion", "`provision status --all` lists every id; put a glob in quotes"),
                _ => ("minion", "check its spelling; the master goes by the grains that each minion last sent it"),
            };
            return Err(Error::new(Code::NoMatch, format!("no {what} matches `{expression}`")).hint(hint));
        }
        self.chosen.by_pattern = true;
        self.chosen.by_claim |= matched.by_claim;
        for name in matched.ids {
            match name.parse::<MinionId>() {
                Ok(id) => {
                    let mut entry = Entry::new(id.clone(), None);
                    entry.recorded_id = Some(id);
                    self.entries.entry(name).or_insert(entry);
                }
                Err(_) if self.chosen.odd_ids.contains(&name) => {}
                Err(_) => self.chosen.odd_ids.push(name),
            }
        }
        Ok(())
    }

    /// Those of which the master's matcher knows nothing.
    async fn unaccepted(&self) -> Result<Vec<String>> {
        let context = self.context;
        Ok(match self.among {
            Among::Accepted => Vec::new(),
            Among::Records => context.store.recorded_ids()?.iter().map(MinionId::to_string).collect(),
            Among::Known => {
                let recorded = context.recorded_minions().await?.ids;
                context.master().await?.all_ids().await?.into_iter().chain(recorded).collect()
            }
        })
    }
}
