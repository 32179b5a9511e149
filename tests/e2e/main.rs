//! The built binary against a real kube-apiserver, kubectl and Helm. Run these with `make test`.
#![allow(clippy::needless_pass_by_value, reason = "tests build their input in place")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../harness/mod.rs"]
mod harness;

mod agreement;
mod belongings;
mod certificates;
mod chart;
mod check;
mod conditions;
mod damage;
mod dashboard;
mod declared;
mod down;
mod entrance;
mod fence;
mod fleet;
mod gitops;
mod handover;
mod harmless;
mod helm;
mod inventory;
mod kubeconfig;
mod lease;
mod manifests;
mod neighbours;
mod operators;
mod outages;
mod overload;
mod ownership;
mod placement;
mod profiles;
mod protection;
mod proxy;
mod real_controller;
mod refused_install;
mod registration;
mod release;
mod reports;
mod rollout;
mod rules;
mod server;
mod shutdown;
mod single;
mod stand_in;
mod status;
mod tenants;
mod undeletable;
mod unlabelled;
mod upgrades;
mod visibility;
mod whole;
