//! Every decision about an id, as pure functions: nothing here waits, reads a clock or a file, or prints.

pub mod admission;
pub mod adoption;
pub mod agent;
mod asked;
pub mod decide;
pub mod diagnosis;
mod differences;
pub mod drift;
pub mod masters;
pub mod packages;
mod pins;
pub mod prune;
pub mod relocation;
mod removal;
pub mod standing;
pub mod sync;
pub mod unsettled;
pub mod verdict;
pub mod via;

pub use self::asked::{Goal, Options};
pub use self::differences::without_values_of_options;
pub use self::removal::Removal;
