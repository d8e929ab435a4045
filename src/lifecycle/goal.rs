/// What a run is asked to change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Make the machine as its profile says.
    Enrol,
    /// Change the key of an enrolled minion, and nothing else.
    Rekey,
    /// Change the agent of an enrolled minion, and nothing else.
    Upgrade,
    /// Change how an enrolled minion verifies its master, and nothing else.
    Trust,
}
