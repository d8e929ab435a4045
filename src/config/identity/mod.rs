//! A profile's `identity` table: the rule by which machines join with no secret.

mod platform;
mod rule;
mod template;
#[cfg(test)]
mod tests;

pub use self::platform::{AwsRule, Fetch, Issuer, KeySource, Platform};
pub use self::rule::{IdentityRule, bad_proof};
