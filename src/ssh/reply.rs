//! What a script said. Its answers carry a prefix, so that login noise is harmless.

use std::collections::VecDeque;

pub const PREFIX: &str = "@provision ";
const NOISE_LINES: usize = 15;

#[derive(Debug, Default, Clone)]
pub struct Reply {
    answers: Vec<(String, String)>,
    noise: VecDeque<String>,
    pub status: i32,
}

/// The key and value of an answer. Noise without a final newline may stand before it.
pub fn split_answer(line: &str) -> Option<(&str, &str)> {
    let (_, answer) = line.split_once(PREFIX)?;
    Some(answer.split_once(' ').unwrap_or((answer, "")))
}

impl Reply {
    pub fn of(output: &str) -> Self {
        let mut reply = Self::default();
        output.lines().for_each(|line| reply.push(line));
        reply
    }

    pub fn push(&mut self, line: &str) {
        match split_answer(line) {
            Some((key, value)) => self.answers.push((key.to_owned(), value.to_owned())),
            None if line.trim().is_empty() => {}
            None => {
                if self.noise.len() == NOISE_LINES {
                    self.noise.pop_front();
                }
                self.noise.push_back(line.chars().take(400).collect());
            }
        }
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.answers.iter().filter(move |(said, _)| said == key).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last().filter(|value| !value.is_empty())
    }

    pub fn has(&self, key: &str) -> bool {
        self.all(key).next().is_some()
    }

    /// The answers from the last `key` on, or all of them if there is none.
    pub fn since(&self, key: &str) -> Self {
        let first = self.answers.iter().rposition(|(said, _)| said == key).unwrap_or(0);
        Self { answers: self.answers[first..].to_vec(), ..Self::default() }
    }

    /// A file that was sent line by line under `key`.
    pub fn text(&self, key: &str) -> Option<String> {
        self.has(key).then(|| self.all(key).flat_map(|line| [line, "\n"]).collect())
    }

    /// The last lines that were not answers.
    pub fn noise(&self) -> impl Iterator<Item = String> {
        self.noise.iter().cloned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_value_survives_noise_and_can_not_pose_as_another_key(noise in "[^@\n]{0,40}", value in "(@provision end 0)?\\PC{0,40}") {
            let mut reply = Reply::default();
            reply.push(&noise);
            reply.push(&format!("{noise}{PREFIX}log {value}"));
            prop_assert_eq!(reply.text("log"), Some(format!("{value}\n")));
            prop_assert!(!reply.has("end"));
        }
    }
}
