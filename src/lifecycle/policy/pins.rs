//! Moves what holds Salt's packages to a version. A pin for a whole line stays one.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::machine::{Line, PackageKind};
use crate::model::Version;

/// In a line of dnf's: one of Salt's packages, and its version.
static LOCKED_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(salt[a-z*-]*-(?:\d+:)?)3\d{3}\.(\*|\d[^\s,]*)").expect("it is valid"));

/// As both package managers spell it.
pub fn spelt(version: &Version) -> String {
    version.to_string().replace("rc", "~rc")
}

/// Each pin in `file`, as it is to be for `new`.
pub fn moved(kind: PackageKind, file: &[Line], old: Option<&Version>, new: &Version) -> Vec<Line> {
    match kind {
        PackageKind::Deb => file.split(|line| line.text.is_empty()).filter_map(|stanza| apt_pin(stanza, new)).collect(),
        PackageKind::Rpm => {
            file.iter().filter_map(|line| dnf_lock(line, new)).chain(sections(file, old, new)).collect()
        }
    }
}

/// One with a low priority keeps a version out, and is left alone.
fn apt_pin(stanza: &[Line], new: &Version) -> Option<Line> {
    let field = |name: &str| {
        stanza.iter().find_map(|line| {
            let (key, value) = line.text.split_once(':')?;
            key.eq_ignore_ascii_case(name).then(|| (line, value.trim()))
        })
    };
    let (line, pinned) = field("Pin").and_then(|(line, pin)| Some((line, pin.strip_prefix("version")?.trim())))?;
    let is_salts = |name: &str| {
        ["salt-minion", "salt-common", "salt-master", "salt-ssh", "salt-cloud", "salt-api", "salt-syndic"]
            .iter()
            .any(|ours| name.starts_with("salt") && wildmatch::WildMatch::new(name).matches(ours) || name == "src:salt")
    };
    if !field("Package")?.1.split_whitespace().any(is_salts) || field("Pin-Priority")?.1.parse::<i32>().ok()? <= 500 {
        return None;
    }
    let is_for_line = pinned.strip_suffix('*').is_some_and(|start| start.trim_end_matches('.').len() == 4);
    let text = match wildmatch::WildMatch::new(pinned).matches(&spelt(new)) {
        true => line.text.clone(),
        false if is_for_line => format!("Pin: version {}.*", new.line()),
        false => format!("Pin: version {}", spelt(new)),
    };
    Some(Line { text, ..line.clone() })
}

/// A line of versionlock's, or a repository's `includepkgs`.
fn dnf_lock(line: &Line, new: &Version) -> Option<Line> {
    let moved = |found: &Captures<'_>| match &found[2] {
        "*" => format!("{}{}.*", &found[1], new.line()),
        _ => format!("{}{}-*", &found[1], spelt(new)),
    };
    let is_lock = !line.text.starts_with('[') && LOCKED_VERSION.is_match(&line.text);
    is_lock.then(|| Line { text: LOCKED_VERSION.replace_all(&line.text, moved).into(), ..line.clone() })
}

/// Salt's own file has a section for each line, and the one that is enabled is the pin.
fn sections(file: &[Line], old: Option<&Version>, new: &Version) -> Vec<Line> {
    let enabling = |version: &Version| {
        let is_its = |name: &str| name.starts_with("[salt") && name.contains(&version.line().to_string());
        let pair = file.windows(2).find(|pair| is_its(&pair[0].text) && pair[1].text.starts_with("enabled"))?;
        Some(&pair[1])
    };
    let set = |line: &Line, on: u8| Line { text: format!("enabled={on}"), ..line.clone() };
    let is_on = |line: &&Line| ["1", "true", "yes", "on"].iter().any(|word| line.text.to_lowercase().ends_with(word));
    match (old.map(|old| enabling(old).filter(is_on)), enabling(new)) {
        (None, Some(wanted)) => vec![set(wanted, 1)],
        (Some(Some(former)), Some(wanted)) if former != wanted => vec![set(former, 0), set(wanted, 1)],
        // The admin has turned it off, and gets Salt from elsewhere.
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(kind: PackageKind, text: &str, new: &str) -> String {
        let line = |(number, text): (usize, &str)| Line { file: "f".into(), number, text: text.into() };
        let mut file = Vec::from_iter(text.split('|').enumerate().map(line));
        for line in moved(kind, &file.clone(), Some(&"3006.9".parse().unwrap()), &new.parse().unwrap()) {
            file[line.number].text = line.text;
        }
        Vec::from_iter(file.into_iter().map(|line| line.text)).join("|")
    }

    #[test]
    fn an_apt_pin_keeps_its_width() {
        for (pinned, new, wanted) in [
            ("3006.*", "3006.12", "3006.*"),
            ("3006.*", "3007.16", "3007.*"),
            ("3006*", "3007.16", "3007.*"),
            ("3006.9", "3006.12", "3006.12"),
            ("3006.9*", "3008.0rc1", "3008.0~rc1"),
        ] {
            let stanza = |version| format!("Package: salt-*|Pin: version {version}|Pin-Priority: 1001");
            assert_eq!(after(PackageKind::Deb, &stanza(pinned), new), stanza(wanted));
        }
    }

    #[test]
    fn other_apt_preferences_stay() {
        let others = "Package: salt-*|Pin: version 3008.*|Pin-Priority: -1||Package: saltext-x basalt *|Pin: version 1.0\
            |Pin-Priority: 1001||Package: salt-minion|Pin: origin example.org|Pin-Priority: 900";
        assert_eq!(after(PackageKind::Deb, others, "3007.16"), others);
    }

    #[test]
    fn dnf_has_locks_and_sections() {
        for (before, wanted) in [
            ("salt-0:3006.9-0.*|0:salt-minion-3006.9-0.*", "salt-0:3007.16-*|0:salt-minion-3007.16-*"),
            ("[provision-salt]|includepkgs=salt*-3006.*", "[provision-salt]|includepkgs=salt*-3007.*"),
            (
                "[salt-repo-3006-lts]|enabled=1|[salt-repo-3007-sts]|enabled = 0|[salt-repo-latest]|enabled=0",
                "[salt-repo-3006-lts]|enabled=0|[salt-repo-3007-sts]|enabled=1|[salt-repo-latest]|enabled=0",
            ),
            ("[salt-repo-3006-lts]|enabled=1", "[salt-repo-3006-lts]|enabled=1"),
            ("[salt-3006]|enabled=0|[salt-3007]|enabled=0", "[salt-3006]|enabled=0|[salt-3007]|enabled=0"),
            (
                "includepkgs=salt-3006.9* salt-minion-3006.*,a-3006.1",
                "includepkgs=salt-3007.16-* salt-minion-3007.*,a-3006.1",
            ),
        ] {
            assert_eq!(after(PackageKind::Rpm, before, "3007.16"), wanted);
        }
    }
}
