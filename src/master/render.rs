//! Has Salt's own renderers make YAML of a template. Each gets a process of its own, which limits can end.

use std::time::Duration;

use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::fault::Fault;
use super::launch::Pipes;
use super::location::Location;
use crate::config::{Rendered, Template};

const MODULES: [(&str, &str); 3] = [
    ("bridge_wire", include_str!("bridge/bridge_wire.py")),
    ("bridge_config", include_str!("bridge/bridge_config.py")),
    ("bridge_main", include_str!("bridge/bridge_render.py")),
];
/// The process has limits of its own. These are for one that does not keep them.
const PATIENCE: Duration = Duration::from_secs(120);
const LARGEST_OUTPUT: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Loading {},
    Fatal(Fault),
    Missed(String),
    Piece(String),
    Rendered(Rendered),
}

/// `globals` are salt-cloud's, which the template finds in `opts`. `missed` gains each import that was not sent.
pub async fn render(
    pipes: Pipes,
    location: &Location,
    template: &Template,
    globals: Value,
    missed: &mut Vec<String>,
) -> Rendered {
    let Pipes { mut input, mut lines, .. } = pipes;
    let Template { path, text, beside } = template;
    let request = json!({"path": path.to_string_lossy(), "text": text, "beside": beside, "globals": globals});
    let (mut output, mut has_begun) = (String::new(), false);
    let exchange = async {
        while let Some(line) = lines.next().await.filter(|_| output.len() <= LARGEST_OUTPUT) {
            match line.split_once("@bridge ").and_then(|(_, json)| serde_json::from_str(json).ok()) {
                Some(Message::Loading {}) => {
                    let both = format!("{}\n{request}\n", json!(MODULES));
                    has_begun = input.write_all(both.as_bytes()).await.and(input.flush().await).is_ok();
                }
                Some(Message::Fatal(fault)) => return Some(Rendered::Unavailable(fault.explain(location).message)),
                Some(Message::Missed(name)) => missed.push(name),
                Some(Message::Piece(piece)) => output += &piece,
                Some(Message::Rendered(Rendered::Text(_))) => return Some(Rendered::Text(std::mem::take(&mut output))),
                Some(Message::Rendered(other)) => return Some(other),
                None => {}
            }
        }
        None
    };
    match tokio::time::timeout(PATIENCE, exchange).await {
        Ok(Some(rendered)) => rendered,
        _ if has_begun => Rendered::OverLimit("30 s, 2 GiB of memory or 16 MiB of output".into()),
        _ => Rendered::Unavailable("the master's Python does not start".into()),
    }
}
