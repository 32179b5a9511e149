//! A real control plane and the built guard, as a test's own processes on loopback.

mod chart;
mod cluster;
mod fleet;
mod guard;
pub mod objects;
mod outcome;
mod process;
pub mod tls;

pub use chart::GUARD_CHART;
pub use cluster::{ADMIN, Cluster, PROVIDER, TENANT};
pub use fleet::tenant_secret;
pub use guard::{Guard, REGISTRATION, binary, offline};
pub use outcome::Outcome;
pub use process::{Process, free_ports, isolated, project, shell, tool, until};
