//! The command line. It parses the arguments and runs one command, each of which has its own module.

mod certificate;
mod check;
pub(crate) mod diagnose;
mod findings;
mod fleet;
mod handover;
pub(crate) mod manifest;
mod options;
mod output;
mod record_change;
mod record_patch;
mod serve;
mod serving;
mod stamp;
mod status;
mod webhook_config;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Keeps node-readiness-controller, or any singleton operator, to one installation per cluster
#[derive(Parser)]
#[command(
    version,
    propagate_version = true,
    after_help = "Examples:
  node-readiness-guard status
  node-readiness-guard check -f install.yaml
  node-readiness-guard claim acme-cloud --writer group:acme:operators

Exit status: 0 fine, 1 refused or findings, 2 error."
)]
struct Cli {
    #[command(flatten)]
    cluster: options::ClusterFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    #[command(subcommand)]
    Fleet(fleet::FleetCommand),
    WebhookConfig(webhook_config::WebhookConfig),
    Claim(handover::Claim),
    Transfer(handover::Transfer),
    Release(handover::ReleaseCommand),
    Status(status::Status),
    Check(check::Check),
    Stamp(stamp::Stamp),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(node-readiness-guard completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// The exit status of a command that ran to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Fine = 0,
    /// Something would be refused, or the command has findings to report.
    Refused = 1,
}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn run() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => {
            output::complain("error", &format!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    // The generator panics on a closed pipe, so it writes to a buffer first.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Fine)
}

fn dispatch(Cli { cluster, command }: Cli) -> anyhow::Result<Exit> {
    // Name the provider, since rustls cannot choose one if a dependency enables a second.
    drop(crate::tls::provider().install_default());
    // Two threads, however large the node is. More would use memory and have no work.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(serve) => serve.run(&cluster).await,
            Command::Fleet(fleet) => fleet.run(&cluster).await,
            Command::WebhookConfig(config) => config.run(),
            Command::Claim(claim) => claim.run(&cluster).await,
            Command::Transfer(transfer) => transfer.run(&cluster).await,
            Command::Release(release) => release.run(&cluster).await,
            Command::Status(status) => status.run(&cluster).await,
            Command::Check(check) => check.run(&cluster).await,
            Command::Stamp(stamp) => stamp.run(),
            Command::Completions { shell } => completions(shell),
        }
    });
    // Do not wait for blocking threads. A login plugin or a name lookup may hang for ever.
    runtime.shutdown_background();
    outcome
}
