//! How a proof is refused.

use crate::error::{Code, Error};

pub fn bad_proof(why: impl Into<String>) -> Error {
    Error::new(Code::BadProof, why).hint("compare the profile's `identity` table with the machine and its platform")
}
