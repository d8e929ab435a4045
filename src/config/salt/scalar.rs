//! What an unquoted scalar means to Salt: YAML 1.1, except that a leading zero is not octal and a date is text.

use std::sync::LazyLock;

use regex::Regex;

use crate::config::node::Value;

fn pattern(forms: &[&str]) -> Regex {
    Regex::new(&format!("^(?:{})$", forms.join("|"))).expect("a valid pattern")
}

static WHOLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&["[-+]?0b[01_]+", "[-+]?0x[0-9a-fA-F_]+", "[-+]?0[0-7_]*", "[-+]?[1-9][0-9_]*(:[0-5]?[0-9])*"])
});
static FRACTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[r"([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?", r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*"])
});

/// A number that does not fit in 64 bits stays text.
pub fn resolve(text: &str) -> Value {
    let number = match text {
        "" | "~" | "null" | "Null" | "NULL" => return Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => return Value::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => return Value::Bool(false),
        _ if WHOLE.is_match(text) => whole(text).map(Value::Integer),
        _ if FRACTION.is_match(text) => fraction(text).map(Value::Float),
        _ => None,
    };
    number.unwrap_or_else(|| Value::Text(text.to_owned()))
}

fn whole(text: &str) -> Option<i64> {
    // Salt drops leading zeros before the rules of YAML apply, so only a signed number can still be octal.
    let has_radix = text.starts_with("0b") || text.starts_with("0x");
    let text = if has_radix { text } else { text.trim_start_matches('0') };
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    let size = match digits.as_bytes() {
        [] => 0,
        [b'0', b'b', ..] => i64::from_str_radix(&digits[2..], 2).ok()?,
        [b'0', b'x', ..] => i64::from_str_radix(&digits[2..], 16).ok()?,
        [b'0', ..] => i64::from_str_radix(&digits, 8).ok()?,
        _ => digits.split(':').try_fold(0i64, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))?,
    };
    Some(if text.starts_with('-') { -size } else { size })
}

fn fraction(text: &str) -> Option<f64> {
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    let size = digits.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?;
    size.is_finite().then_some(if text.starts_with('-') { -size } else { size })
}
