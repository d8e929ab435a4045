//! Whether a platform has signed what a machine shows, and what it has signed.

pub mod document;
mod issuer_keys;
pub mod jwt;
mod member;
mod read;
#[cfg(any(test, feature = "fuzz"))]
pub mod samples;
#[cfg(test)]
mod tests;

pub use self::issuer_keys::IssuerKeys;
pub use self::member::{check_member, check_young};
pub use self::read::{check_files, read_proof};
