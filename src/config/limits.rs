use super::node::Node;
use crate::error::Result;

/// How much of each kind of work a run does at once.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub uploads: usize,
    pub keygen: usize,
    /// Logins under way at one jump host.
    pub jump_logins: usize,
}

impl Limits {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let get = |key, default| node.get::<u16>(key).map(|set| set.map_or(default, usize::from));
        Ok(Self {
            uploads: get("limits.uploads", 8)?,
            keygen: get("limits.keygen", std::thread::available_parallelism().map_or(1, usize::from))?,
            // By default sshd starts to drop connections when ten are yet to log in.
            jump_logins: get("limits.jump_logins", 8)?,
        })
    }
}
