//! What any cloud needs. A driver implements `Cloud`, which is only its API, and `Managed` makes a provider of that.

mod api;
mod cloud;
mod create;
mod dialect;
mod limiter;
mod login;
mod managed;
mod names;
mod patience;
mod power;
pub mod process;
mod provider;
mod user_data;

pub use self::api::{Accounts, Api, client, fingerprint_of};
pub use self::cloud::{Cloud, Filter, Launch, MARK, Notes, Order, Server, State, Terms, is_token};
pub use self::dialect::{Call, Cause, Dialect, Reply, Response, Verdict, items, read, show_token, text};
pub use self::limiter::Rate;
pub use self::login::md5_fingerprint;
pub use self::managed::Managed;
pub use self::names::{Listing, check_host_name, required, rows};
pub use self::patience::Patience;
