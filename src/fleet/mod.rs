//! Many machines at once, and the changes to a master that concern them all.

mod master_change;
mod rotate;
mod sign;
mod status;
mod work;

pub use self::master_change::{Change, recover_master};
pub use self::rotate::rotate;
pub use self::sign::sign;
pub use self::status::{Status, status};
pub use self::work::{Task, run};
