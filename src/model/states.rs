//! What a minion says of a state run. It is a claim, so its size is bounded here.

use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::Value;

const LONGEST_NAME: usize = 200;
const LONGEST_COMMENT: usize = 2000;
/// The key under which Salt reports that it had no state to run.
const NO_STATES: &str = "no_|-states_|-states_|-None";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct States {
    pub changed: usize,
    pub unchanged: usize,
    /// In the order of the run, so that a cause comes before the states that required it.
    pub failed: Vec<FailedState>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FailedState {
    /// `None` if no state was run, as when a file does not render.
    pub id: Option<String>,
    pub sls: Option<String>,
    pub comment: String,
}

impl States {
    /// `returned` is what `state.apply` gave. `mask` is applied to each text before that is cut short.
    pub fn read(returned: &Value, mask: &dyn Fn(&str) -> String) -> Self {
        let reasons = match returned {
            Value::Object(results) if results.contains_key(NO_STATES) => vec![&results[NO_STATES]["comment"]],
            Value::Object(results) if results.values().all(|state| state.get("result").is_some()) => {
                return Self::of_results(Vec::from_iter(results), mask);
            }
            Value::Array(errors) if !errors.is_empty() => errors.iter().collect(),
            other => vec![other.get("comment").unwrap_or(other)],
        };
        Self { failed: reasons.into_iter().map(|reason| not_run(&mask(&text(reason)))).collect(), ..Self::default() }
    }

    fn of_results(mut results: Vec<(&String, &Value)>, mask: &dyn Fn(&str) -> String) -> Self {
        results.sort_by_key(|(_, state)| state["__run_num__"].as_u64());
        let mut states = Self::default();
        for (key, state) in results {
            let name = |text: &str| format!("{:.LONGEST_NAME$}", mask(text));
            match (&state["result"], &state["changes"]) {
                (Value::Bool(true), Value::Bool(true)) => states.changed += 1,
                (Value::Bool(true), Value::Object(changes)) if !changes.is_empty() => states.changed += 1,
                (Value::Bool(true), _) => states.unchanged += 1,
                _ => states.failed.push(FailedState {
                    id: Some(name(state["__id__"].as_str().or(key.split("_|-").nth(1)).unwrap_or(key))),
                    sls: state["__sls__"].as_str().map(name),
                    comment: format!("{:.LONGEST_COMMENT$}", mask(&text(&state["comment"])).trim()),
                }),
            }
        }
        states
    }

    pub fn count(&self) -> usize {
        self.changed + self.unchanged + self.failed.len()
    }

    pub fn totals(&self) -> String {
        let failed = Some(self.failed.len()).filter(|count| *count > 0).map(|count| format!(", {count} failed"));
        format!("states: {} changed, {} unchanged{}", self.changed, self.unchanged, failed.unwrap_or_default())
    }

    pub fn has_run(&self) -> bool {
        self.failed.iter().all(|state| state.id.is_some())
    }

    /// Salt refused to start it, since another state run is under way.
    pub fn met_another_run(&self) -> bool {
        !self.has_run() && self.failed.iter().all(|state| state.comment.contains("\" is running as PID "))
    }

    /// What went wrong, in a few words.
    pub fn trouble(&self) -> Option<String> {
        let first = self.failed.first()?;
        Some(match self.has_run() {
            true => format!("{} of {} states failed", self.failed.len(), self.count()),
            false if first.comment.starts_with("No Top file") => "no top file gives it any state".into(),
            false if first.comment.starts_with("No states found") => "its SLS files hold no state".into(),
            false => "Salt could not compile its states, so none was run".into(),
        })
    }

    /// A line for each of the first failures.
    pub fn lines(&self, most: usize) -> Vec<String> {
        let more = self.failed.len().checked_sub(most).filter(|more| *more > 0).map(|more| format!("and {more} more"));
        self.failed.iter().take(most).map(ToString::to_string).chain(more).collect()
    }
}

impl FailedState {
    /// The same for every machine on which this state fails.
    pub fn name(&self) -> Option<String> {
        match (&self.id, &self.sls) {
            (Some(id), Some(sls)) => Some(format!("{id} (SLS {sls})")),
            (None, Some(sls)) => Some(format!("SLS {sls}")),
            (id, None) => id.clone(),
        }
    }
}

impl Display for FailedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comment = Vec::from_iter(self.comment.split_whitespace()).join(" ");
        write!(f, "{}{comment:.400}", self.name().map_or(String::new(), |name| name + ": "))
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => Vec::from_iter(parts.iter().map(text)).join("\n"),
        _ => String::new(),
    }
}

/// The lines after the first quote the rendered file, pillar and all. Only a traceback has its point last.
fn not_run(reason: &str) -> FailedState {
    let mut lines = reason.lines().map(str::trim).filter(|line| !line.is_empty());
    let line = if reason.contains("Traceback (most recent") && !reason.starts_with("Rendering SLS") {
        lines.next_back()
    } else {
        lines.next()
    };
    let line = line.unwrap_or("the minion's answer is not that of a state run");
    let named = ["SLS '", "sls found for '"].iter().find_map(|mark| line.split_once(mark)?.1.split('\'').next());
    let sls = named.and_then(|sls| sls.rsplit(':').next()).map(|sls| format!("{sls:.LONGEST_NAME$}"));
    FailedState { id: None, sls, comment: format!("{line:.LONGEST_COMMENT$}") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(returned: Value) -> States {
        States::read(&returned, &|text| text.replace("hunter2", "***"))
    }

    #[test]
    fn each_failure_is_named_in_the_order_of_the_run() {
        let states = read(json!({
            "a_|-late_|-x_|-run": {"result": false, "__run_num__": 3, "__sls__": "web", "comment": ["needs", "early"]},
            "a_|-early_|-x_|-run": {"result": false, "__run_num__": 0, "__id__": "early", "__sls__": "db", "comment": "hunter2"},
            "a_|-b_|-x_|-run": {"result": true, "changes": {"pid": 1}},
            "a_|-c_|-x_|-run": {"result": true, "changes": {}},
            "a_|-tried_|-x_|-run": {"result": null, "__run_num__": 4, "comment": "would change"},
        }));
        assert_eq!((states.changed, states.unchanged, &*states.trouble().unwrap()), (1, 1, "3 of 5 states failed"));
        assert_eq!(states.lines(2), ["early (SLS db): ***", "late (SLS web): needs early", "and 1 more"]);
    }

    #[test]
    fn no_other_answer_is_taken_for_a_success_and_none_quotes_a_file() {
        let rendering = "Rendering SLS 'base:web' failed: bad; line 2\n---\npassword: from-pillar";
        assert_eq!(read(json!([rendering])).lines(9), ["SLS web: Rendering SLS 'base:web' failed: bad; line 2"]);
        for odd in [json!(null), json!(true), json!([]), json!("oops"), json!({"result": true, "comment": "queued"})] {
            assert!(read(odd).trouble().is_some());
        }
        assert_eq!(read(json!({})), States::default());
    }
}
