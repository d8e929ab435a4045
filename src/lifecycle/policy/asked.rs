//! What a command asks for, beside its plans.

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub replace: bool,
    pub takeover: bool,
    pub reinstall: bool,
    /// The machines may have other host keys than those on record, if known_hosts has them.
    pub reimaged: bool,
    /// The upgrade is to each minion's former version.
    pub rollback: bool,
    /// A Salt function and its arguments, which must pass before a change is committed. Empty for none.
    pub check: Vec<String>,
    pub keep_on_failure: bool,
    pub dry_run: bool,
    /// Ask for no confirmation.
    pub yes: bool,
    pub purge: bool,
    pub keep_machine: bool,
    pub no_revoke: bool,
    /// An adoption also finds each minion's machine at its provider.
    pub tie: bool,
    /// The provider's id of the machine that is meant.
    pub instance: Option<String>,
    /// The command itself says where the machine is.
    pub names_host: bool,
    /// The same for how it is to be reached.
    pub names_way: bool,
    /// This command is the one that is changing the master.
    pub changes_master: bool,
}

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
    /// Change the master or the id of an enrolled minion, and nothing else.
    Relocate,
}
