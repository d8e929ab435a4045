//! From names, patterns and files on the command line to what they choose.

use std::path::PathBuf;

use super::args::{Cli, Patterns, Selection, Targets};
use super::setup::{self, usage};
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::{Chosen, Target, absolute};
use crate::config::{Entry, Inventory};
use crate::error::{Class, Error, Result};
use crate::lifecycle::Context;
use crate::master::Matcher;

fn inventory(map: &Option<PathBuf>, roster: &Option<PathBuf>, hosts: &Option<PathBuf>) -> Result<Option<Inventory>> {
    Ok(match (map, roster, hosts) {
        (Some(path), ..) => Some(Inventory::Map(absolute(path)?)),
        (_, Some(path), _) => Some(Inventory::Roster(absolute(path)?)),
        (.., path) => path.clone().map(Inventory::Hosts),
    })
}

/// `None` if nothing is named.
fn target(names: &[String], patterns: &Patterns, file: Option<Inventory>) -> Option<Target> {
    let Patterns { grain, compound, nodegroup, all } = patterns.clone();
    let kinds = [(Matcher::Grain, grain), (Matcher::Compound, compound), (Matcher::Nodegroup, nodegroup)];
    let expression = kinds.into_iter().find_map(|(kind, text)| Some(Target::Expression(kind, text?)));
    let listed = file.map(|file| Target::File(file, names.to_vec()));
    expression.or(all.then_some(Target::All)).or(listed).or((!names.is_empty()).then(|| Target::Names(names.to_vec())))
}

impl Targets {
    pub fn target(&self) -> Result<Option<Target>> {
        Ok(target(&self.names, &self.patterns, inventory(&self.map, &self.roster, &self.hosts)?))
    }

    pub fn required(&self) -> Result<Target> {
        self.target()?.ok_or_else(nothing_named)
    }
}

pub fn nothing_named() -> Error {
    usage("no machine is named", "give its NAME, a glob such as 'web-*', or --all")
}

impl Cli {
    /// For `-d` and `-Q`.
    pub fn target(&self) -> Result<Option<Target>> {
        Ok(target(&self.selection.names, &self.patterns, self.selection.inventory()?))
    }
}

impl Selection {
    pub fn inventory(&self) -> Result<Option<Inventory>> {
        inventory(&self.map, &self.roster, &self.hosts)
    }

    pub async fn entries(&self, context: &Context) -> Result<Vec<Entry>> {
        let mut entries = match self.inventory()? {
            Some(inventory) => context.select(&inventory, &self.names).await?,
            None => setup::entries(&self.names, None)?,
        };
        if let Some(profile) = &self.profile {
            entries.iter_mut().for_each(|entry| entry.profile = Some(profile.clone()));
        }
        Ok(entries)
    }
}

/// A command has not done all that it was asked if its target took in an id that we can't work with.
pub fn ending_for(chosen: &Chosen, others: Ending, terminal: &Terminal) -> Ending {
    chosen.left_out().for_each(|error| terminal.failure(&error));
    if chosen.odd_ids.is_empty() || others == Some(Class::Interrupted) { others } else { Some(Class::Failed) }
}
