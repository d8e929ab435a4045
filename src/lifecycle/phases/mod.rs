//! What flows are made of. A phase looks and acts, and leaves each decision to `policy`.

pub mod acquire;
pub mod actions;
pub mod agent;
pub mod connect;
pub mod delivery;
pub mod equip;
pub mod install;
pub mod over_salt;
pub mod packages;
pub mod pillar;
pub mod preseed;
pub mod prove;
pub mod survey;
pub mod wake;
