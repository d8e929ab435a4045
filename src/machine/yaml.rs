//! Writes YAML that Salt reads back with every type intact.
//!
//! Plain JSON comes close, but YAML 1.1 reads `1e21` as text and refuses some raw characters.

use std::fmt::Write;

use serde_json::{Map, Value};

/// One `key: value` line for each entry.
pub fn document(entries: &Map<String, Value>) -> String {
    entries.iter().map(|(key, value)| format!("{}: {}\n", key_text(key), flow(value))).collect()
}

fn key_text(key: &str) -> String {
    const NOT_TEXT: [&str; 7] = ["yes", "no", "on", "off", "true", "false", "null"];
    let plain = key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !NOT_TEXT.contains(&key);
    if plain { key.to_owned() } else { quoted(key) }
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Number(number) if number.is_f64() => float(&number.to_string()),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let pairs: Vec<String> =
                entries.iter().map(|(key, value)| format!("{}: {}", quoted(key), flow(value))).collect();
            format!("{{{}}}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}

/// YAML 1.1 wants a dot, and a sign on the exponent.
fn float(json: &str) -> String {
    let Some((digits, exponent)) = json.split_once('e') else { return json.to_owned() };
    let dot = if digits.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
    format!("{digits}{dot}e{sign}{exponent}")
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            ' '..='~' => write!(quoted, "{c}"),
            '\n' => write!(quoted, "\\n"),
            '\0'..='\u{ffff}' => write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        }
        .expect("a string grows");
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn values_that_yaml_would_change_are_spelt_out() {
        let entries = json!({"id": "007", "on": true, "big": 1e21, "List": ["yes", 1, {"a": "é😀"}]});
        let expected =
            "id: \"007\"\n\"on\": true\nbig: 1.0e+21\n\"List\": [\"yes\", 1, {\"a\": \"\\u00e9\\U0001f600\"}]\n";
        assert_eq!(document(entries.as_object().unwrap()), expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn no_text_can_add_a_line_or_end_its_quotes(text in "[\\x00-\\u{d7ff}]{0,30}|[\"\\\\\n:#]{0,9}") {
            let line = quoted(&text);
            prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            prop_assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
        }
    }
}
