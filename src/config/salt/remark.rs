//! What is said of an option that is not carried out.

use indexmap::IndexMap;

use crate::config::node::{Node, Origin, Value};
use crate::error::{Error, Result, nearest};
use crate::event::Events;

#[derive(Debug, Clone)]
pub struct Remark {
    pub option: String,
    pub origin: Origin,
    /// What the user loses, or should do. `None` if provision has no need of the option.
    pub loss: Option<String>,
}

/// Each option that is not carried out, once, however many machines have it; and the mistakes that none of them meets.
pub struct Remarks {
    options: IndexMap<(String, Option<String>), Remark>,
    mistakes: Vec<Error>,
}

impl Remarks {
    pub fn beside<'a>(mistakes: impl Iterator<Item = &'a Error>) -> Self {
        Self { options: IndexMap::new(), mistakes: mistakes.cloned().collect() }
    }

    pub fn add(&mut self, remarks: &[Remark]) {
        for remark in remarks {
            self.options.entry((remark.option.clone(), remark.loss.clone())).or_insert_with(|| remark.clone());
        }
    }

    pub fn tell(self, events: &Events) {
        self.mistakes.iter().for_each(|error| events.warn(format!("{error}; this run does not need that entry")));
        let mut needless = Vec::new();
        for Remark { option, origin, loss } in self.options.into_values() {
            match loss {
                Some(loss) => events.warn(format!("{origin}: `{option}` is not carried out: {loss}")),
                None => needless.push(option),
            }
        }
        if !needless.is_empty() {
            events.note(format!("these options are not needed, and have no effect: {}", needless.join(", ")));
        }
    }
}

/// What becomes of one of Salt's options.
#[derive(Clone, Copy)]
pub enum Rule {
    /// It is this key of ours.
    Is(&'static str),
    /// Likewise, and Salt takes any value for true but an empty one.
    Switch(&'static str),
    Needless,
    Ignored(&'static str),
    /// Going on without it would do something that was not meant.
    Refused(&'static str),
}

pub type Rules = [(&'static str, Rule)];

/// What other tools, and Salt's other files, call the same thing.
#[rustfmt::skip]
const SYNONYMS: [&[&str]; 5] = [
    &["password", "passwd", "pass", "ssh_password", "ssh_passwd", "ssh_pass"],
    &["ssh_username", "user", "username", "ssh_user", "login"],
    &["ssh_port", "port"],
    &["key_filename", "priv", "key", "ssh_key", "key_file", "keyfile", "private_key", "ssh_priv", "identity_file"],
    &["minion", "minion_opts"],
];

/// Options that have been put in our words, and remarks on the rest.
#[derive(Debug, Clone)]
pub struct Translation {
    pub node: Node,
    pub remarks: Vec<Remark>,
    /// It is translated late, since that of a later layer replaces it whole.
    pub script_args: Option<Node>,
}

impl Translation {
    pub fn of(node: Node) -> Self {
        Self { node, remarks: Vec::new(), script_args: None }
    }

    pub fn remark(&mut self, option: &str, node: &Node, loss: Option<&str>) {
        self.remarks.push(Remark { option: option.into(), origin: node.origin.clone(), loss: loss.map(str::to_owned) });
    }

    /// `address_key` is the option that says where the machine is. A slip in it must not send us elsewhere.
    pub fn apply(&mut self, rules: &Rules, address_key: &str, option: &str, node: &Node) -> Result<()> {
        let is_off = matches!(node.value, Value::Null | Value::Bool(false));
        match rules.iter().find(|(known, _)| *known == option).copied() {
            Some(_) if option == address_key && node.is_null() => {
                return Err(node
                    .origin
                    .error(format!("`{option}` is empty"))
                    .hint("give the address, or remove the line"));
            }
            // Nothing has an `ssh_host` of its own below it.
            Some(_) if let Some(slipped) = node.at("ssh_host") => {
                return Err(slipped
                    .origin
                    .error(format!("`ssh_host` is indented under `{option}`"))
                    .hint("line it up with the other options"));
            }
            Some((word, Rule::Is(key))) => self.node.put(key, node.called(word)),
            Some((word, Rule::Switch(key))) => self.node.put(key, switch(node).called(word)),
            Some((_, Rule::Ignored(loss))) if !is_off => self.remark(option, node, Some(loss)),
            Some((_, Rule::Refused(why))) if !is_off => {
                return Err(node.origin.error(format!("`{option}` can't be used: {why}")));
            }
            Some(_) => self.remark(option, node, None),
            None => self.unknown(rules, address_key, option, node)?,
        }
        Ok(())
    }

    fn unknown(&mut self, rules: &Rules, address_key: &str, option: &str, node: &Node) -> Result<()> {
        // `{password: a,b}` and `password:a` make a key of a secret, and a name that is not indented is an empty key.
        if node.is_null() || !option.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
            return Err(node
                .origin
                .error("this is not an option with a value")
                .hint("check the indentation, that a space follows the colon, and that text with a comma is quoted"));
        }
        let known = || rules.iter().map(|(known, _)| *known);
        let synonyms = SYNONYMS.iter().find(|words| words.contains(&option)).copied().unwrap_or_default();
        let meant = known().find(|known| synonyms.contains(known)).or_else(|| nearest(option, known()));
        let is_address = ["host", "hostname", "ssh_host", "ssh_hostname", "ip", "address"].contains(&option)
            || (meant == Some(address_key) && strsim::damerau_levenshtein(&option.to_lowercase(), address_key) <= 2);
        if is_address {
            return Err(node
                .origin
                .error(format!("unknown option `{option}`"))
                .hint(format!("did you mean `{address_key}`?")));
        }
        if node.at(address_key).is_some() {
            return Err(node
                .origin
                .error("this machine is indented as an option of another")
                .hint("line it up with the other names"));
        }
        let loss = meant.map_or("it is unknown".into(), |meant| format!("it is unknown; did you mean `{meant}`?"));
        self.remark(option, node, Some(&loss));
        Ok(())
    }
}

/// Text that says no is true to Salt, which nobody means. It stays text, and so is refused.
fn switch(node: &Node) -> Node {
    node.with(match &node.value {
        Value::Text(text) if ["false", "no", "off", "0", "none"].contains(&text.to_lowercase().as_str()) => {
            node.value.clone()
        }
        Value::Text(text) if !text.starts_with("sdb://") => Value::Bool(!text.is_empty()),
        Value::Integer(number) => Value::Bool(*number != 0),
        other => other.clone(),
    })
}
