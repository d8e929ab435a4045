//! How a fleet's run ended: the totals, and the failures by cause.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::terminal::{Terminal, table};
use crate::error::{Class, Code, Error};
use crate::lifecycle::Report;
use crate::model::{MinionId, Stage};

/// `None` is success.
pub type Ending = Option<Class>;

const MOST_NAMES: usize = 4;
const MOST_CAUSES: usize = 20;

#[derive(Default)]
pub struct Summary {
    outcomes: IndexMap<String, usize>,
    causes: IndexMap<(&'static str, String), Vec<MinionId>>,
    endings: Vec<Ending>,
    pub unfinished: HashSet<MinionId>,
}

impl Summary {
    /// Returns how many machines have had its cause of failure.
    pub fn add(&mut self, report: &Report) -> usize {
        let is_skipped = report.error.as_ref().is_some_and(|error| error.code == Code::Skipped);
        let outcome = match &report.error {
            _ if is_skipped => "skipped".into(),
            Some(error) if error.stage == Some(Stage::Apply) => "failed at apply".into(),
            _ => report.word(),
        };
        *self.outcomes.entry(outcome).or_default() += 1;
        // A skipped machine shares the ending of the one that failed.
        let ending = report.error.as_ref().map(|error| error.class());
        if !is_skipped && !self.endings.contains(&ending) {
            self.endings.push(ending);
        }
        let Some(error) = &report.error else { return 0 };
        self.unfinished.insert(report.id.clone());
        let note = |cause| {
            let machines = self.causes.entry((error.code.name(), cause)).or_default();
            machines.push(report.id.clone());
            machines.len()
        };
        causes(report, error).into_iter().map(note).min().unwrap_or_default()
    }

    pub fn count(&self) -> usize {
        self.outcomes.values().sum()
    }

    pub fn totals(&self) -> String {
        Vec::from_iter(self.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"))).join(", ")
    }

    pub fn ending(&self) -> Ending {
        match self.endings.as_slice() {
            [] => None,
            [ending] => *ending,
            mixed if mixed.contains(&Some(Class::Interrupted)) => Some(Class::Interrupted),
            mixed if mixed.iter().flatten().all(|class| *class == Class::Unapplied) => Some(Class::Unapplied),
            _ => Some(Class::Failed),
        }
    }

    pub fn show(&self, terminal: &Terminal) {
        self.lines().iter().for_each(|line| terminal.tell(line));
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![String::new(), format!("{} machines: {}", self.count(), self.totals())];
        let mut causes = Vec::from_iter(&self.causes);
        causes.sort_by_key(|(_, machines)| std::cmp::Reverse(machines.len()));
        let mut rows = Vec::new();
        for ((code, cause), machines) in causes.iter().take(MOST_CAUSES) {
            let mut names = Vec::from_iter(machines.iter().take(MOST_NAMES).map(MinionId::to_string));
            names.extend((machines.len() > MOST_NAMES).then(|| format!("and {} more", machines.len() - MOST_NAMES)));
            rows.push(vec![machines.len().to_string(), code.to_string(), cause.clone()]);
            rows.push(vec![String::new(), String::new(), format!("  {}", names.join(", "))]);
        }
        if !rows.is_empty() {
            lines.extend(table(&["COUNT", "CODE", "CAUSE AND MACHINES"], &rows));
        }
        lines.extend(
            (causes.len() > MOST_CAUSES)
                .then(|| format!("and {} more causes; --json has all", causes.len() - MOST_CAUSES)),
        );
        lines
    }
}

/// Each state that failed by itself; or else the message, without what is particular to this machine.
fn causes(report: &Report, error: &Error) -> IndexSet<String> {
    let failed = report.states.iter().flat_map(|states| &states.failed);
    let own = failed.filter(|state| !state.comment.starts_with("One or more requisite failed"));
    let states = IndexSet::from_iter(own.filter_map(|state| state.name()));
    if !states.is_empty() {
        return states;
    }
    let is_own = |word: &str| {
        let name = word.trim_matches(|c: char| !c.is_alphanumeric());
        let name = name.rsplit('@').next().unwrap_or(name);
        let is = |own: &str| name.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', ']']));
        name.starts_with("SHA256:") || is(report.id.as_str()) || report.host.as_deref().is_some_and(is)
    };
    let words = error.message.split(' ').map(|word| match word {
        _ if !is_own(word) => word,
        _ if word.ends_with(':') => "…:",
        _ => "…",
    });
    [Vec::from_iter(words).join(" ")].into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Outcome, States};

    #[test]
    fn machines_are_grouped_by_the_state_that_failed() {
        let mut summary = Summary::default();
        for (id, failing) in [("a", &["nginx", "ntp"][..]), ("b", &["nginx"]), ("c", &[])] {
            let failed = |name: &&str| (format!("pkg_|-{name}_|-x_|-y"), json!({"result": false, "__sls__": "web"}));
            let states = States::read(&failing.iter().map(failed).collect(), &str::to_owned);
            let error = states.trouble().map(|trouble| Error::new(Code::StatesFailed, trouble).during(Stage::Apply));
            let report = Report::new(&id.parse().unwrap());
            summary.add(&Report { outcome: Outcome::Enrolled, states: Some(states), error, ..report });
        }
        let expected = "
3 machines: 2 failed at apply, 1 enrolled
COUNT  CODE           CAUSE AND MACHINES
2      states_failed  nginx (SLS web)
                        a, b
1      states_failed  ntp (SLS web)
                        a";
        assert_eq!((summary.lines().join("\n").as_str(), summary.ending()), (expected, Some(Class::Unapplied)));
    }

    #[test]
    fn having_nothing_to_do_is_a_success() {
        assert_eq!(Summary::default().ending(), None);
    }

    #[test]
    fn five_hundred_machines_end_in_a_few_lines() {
        let mut summary = Summary::default();
        for number in 0..500 {
            let (mut report, host) =
                (Report::new(&format!("web{number}").parse().unwrap()), format!("10.0.{number}.1"));
            match number % 100 {
                0 => report.error = Some(Error::new(Code::LoginFailed, format!("root@{host} took no key"))),
                1..=10 => {
                    report.error = Some(Error::new(Code::Unreachable, format!("can't reach {host}:22: no answer")))
                }
                _ => report.outcome = Outcome::Enrolled,
            }
            summary.add(&Report { host: Some(host), ..report });
        }
        let expected = "
500 machines: 55 failed, 445 enrolled
COUNT  CODE          CAUSE AND MACHINES
50     unreachable   can't reach …: no answer
                       web1, web2, web3, web4, and 46 more
5      login_failed  … took no key
                       web0, web100, web200, web300, and 1 more";
        assert_eq!((summary.lines().join("\n").as_str(), summary.ending()), (expected, Some(Class::Failed)));
    }
}
