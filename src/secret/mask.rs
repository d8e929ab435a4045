//! Hides a secret in what another program has printed.

use regex::{NoExpand, Regex};
use serde_json::Value;

use crate::config::is_named_as_secret;

/// A part of this length gives too much away by itself.
const TELLING: usize = 6;

/// JSON, a shell's trace and a traceback each escape in their own way, but none changes a letter or digit. So the
/// secret is known by those, with room for a few layers of escapes between them.
pub fn masked(text: &str, secret: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let (mut whole, mut gap) = (String::new(), 0);
    for c in secret.trim_matches(|c| !is_plain(c)).chars() {
        if !is_plain(c) {
            gap += c.len_utf8();
            continue;
        } else if gap > 0 {
            whole.push_str(&format!("(?s:.{{1,{}}}?)", 16 * std::mem::take(&mut gap)));
        }
        whole.push(c);
    }
    let mut text = text.replace(secret, "********");
    if let Some(whole) = Regex::new(&whole).ok().filter(|_| !whole.is_empty()) {
        text = whole.replace_all(&text, NoExpand("********")).into_owned();
    }
    secret
        .split(|c| !is_plain(c))
        .filter(|part| part.len() >= TELLING)
        .fold(text, |text, part| text.replace(part, "********"))
}

/// The texts that stand under a name such as `password`.
pub(super) fn named_as_secrets(value: &Value, is_secret: bool) -> Vec<String> {
    match value {
        Value::Object(entries) => entries
            .iter()
            .flat_map(|(key, value)| named_as_secrets(value, is_secret || is_named_as_secret(key)))
            .collect(),
        Value::Array(items) => items.iter().flat_map(|item| named_as_secrets(item, is_secret)).collect(),
        Value::String(text) if is_secret => vec![text.clone()],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 48, ..crate::testing::seeded() })]
        #[test]
        fn no_escaping_lets_a_secret_through(secret in r#"["{]?(Q[0-9]{1,8}["'\\\n é$]{1,3}){1,3}Q"#) {
            let json = |text: &str| serde_json::Value::from(text).to_string();
            for printed in [secret.clone(), json(&secret), json(&json(&secret)), crate::ssh::quote(&json(&secret)), secret.escape_default().to_string()] {
                let shown = masked(&format!("before {printed} after"), &secret);
                prop_assert!(shown.starts_with("before ") && shown.ends_with(" after") && !shown.contains('Q'), "{shown}");
            }
        }
    }
}
