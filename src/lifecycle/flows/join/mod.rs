//! An enrolment that the machine drives, one request at a time. The journal is all that is kept between two.

mod admission;
mod advance;
mod claim;
mod leave;
mod offer;
mod overdue;
mod proof;
mod request;
mod visit;

pub use self::admission::{Admission, Grant, Voucher};
pub use self::advance::advance;
pub use self::leave::{Leaver, dismiss, leave};
pub use self::overdue::{extend, reap};
pub use self::request::{Progress, Request};
