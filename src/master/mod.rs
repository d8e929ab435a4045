//! The Salt master, through its own Python API: key stores and event framing differ between its releases.

mod client;
mod control;
mod estate;
mod facts;
mod fault;
mod group;
mod holdings;
mod launch;
mod link;
mod location;
mod pace;
mod pillar;
mod pings;
mod question;
mod render;
mod roll_call;
mod served;
mod setup;
mod state_run;

pub use self::control::Control;
pub use self::estate::{Checkup, Matcher};
pub use self::facts::Facts;
pub use self::group::Master;
pub use self::holdings::Holdings;
pub use self::launch::{Pipes, launch};
pub use self::link::Link;
pub use self::location::{Location, Locations};
pub use self::pace::Pace;
pub use self::pillar::{Asker, Environment, PillarChange};
pub use self::question::{Question, Watch, ask_through};
pub use self::render::render;
pub use self::roll_call::Roll;
pub use self::setup::PillarSetup;
pub use self::state_run::Ended;
