//! Ends a run one way or the other, from its journal alone, so that a later process can do so as well as its own.

mod finish;
mod keys;
mod leaving;
mod over_salt;
pub mod removal;
mod underway;
mod undo;

pub use self::finish::{finish, replay};
pub use self::keys::{dismiss_at, revoke_keys};
pub use self::underway::Underway;
pub use self::undo::{Remains, keep_machine, undo};
