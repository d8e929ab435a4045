//! Fakes of clouds, on loopback. Each cloud's file has only its API; the faults and the machines are shared.

pub mod ec2;
mod fake;
pub mod hetzner;
pub mod plugin;
pub mod proxmox;
pub mod virsh;
mod world;

pub use self::fake::{Cloud, Fake, SECRET, WAITS};
