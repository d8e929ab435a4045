//! The state folder: a record per machine, a journal per unsettled run, and the locks.

mod claims;
mod history;
mod joined;
mod journal;
mod last_run;
mod master_change;
mod record;
mod rekeying;
mod seen;
mod store;

pub use self::claims::{Claims, ConfigMark, masters_in};
pub use self::history::{Deed, Snapshot, UNFINISHED};
pub use self::joined::{Joined, Vouched};
pub use self::journal::{Journal, Removing, Step};
pub use self::last_run::{Asked, LastRun};
pub use self::master_change::{ChangeKind, MasterChange};
pub use self::record::{AgentChange, Login, Minion, Record};
pub use self::rekeying::OldKey;
pub use self::seen::Seen;
pub use self::store::{Known, Scan, Store};
