//! The arguments that were meant for bootstrap-salt.sh: its version and its master are honoured.

use super::remark::Translation;
use crate::config::node::Value;
use crate::error::Result;

const FLAGS_WITH_A_VALUE: &str = "cgxksAipHVJjR";
const CHANNELS: [&str; 6] = ["stable", "onedir", "onedir_rc", "git", "testing", "old-stable"];
const FIRST_ONEDIR: u32 = 3006;

pub fn translate(ours: &mut Translation) -> Result<()> {
    let Some(node) = &ours.script_args.take().filter(|node| !node.is_null()) else { return Ok(()) };
    let fail = |why: &str| node.origin.error(format!("`script_args` {why}"));
    let line = node.read_as::<Vec<String>>("script_args")?.join(" ");
    let mut words = shlex::split(&line).ok_or_else(|| fail("has a quote that is not closed"))?.into_iter();
    // Only the flags are named: a value may be a proxy's password.
    let mut dropped = Vec::new();
    while let Some(word) = words.next() {
        if let Some(flags) = word.strip_prefix('-') {
            for (at, flag) in flags.char_indices() {
                let value = FLAGS_WITH_A_VALUE.contains(flag).then(|| match &flags[at + 1..] {
                    "" => words.next().unwrap_or_default(),
                    attached => attached.to_owned(),
                });
                match (flag, &value) {
                    ('A', Some(master)) => ours.node.put("minion.master", node.with(Value::Text(master.clone()))),
                    _ => dropped.push(format!("-{flag}")),
                }
                if value.is_some() {
                    break;
                }
            }
        } else if !CHANNELS.contains(&word.as_str()) {
            let version = word.trim_start_matches('v');
            match version.split('.').next().and_then(|line| line.parse::<u32>().ok()) {
                Some(FIRST_ONEDIR..) => ours.node.put("agent.version", node.with(Value::Text(version.into()))),
                Some(_) => {
                    return Err(fail(&format!("asks for a Salt before {FIRST_ONEDIR}, of which there is no agent"))
                        .hint("remove the version, and the master's own is installed"));
                }
                None => dropped.push("a word that is no version".into()),
            }
        }
    }
    if !dropped.is_empty() {
        let loss = format!("only a version and -A are used, and not: {}", dropped.join(", "));
        ours.remark("script_args", node, Some(&loss));
    }
    Ok(())
}
