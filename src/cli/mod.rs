//! The command line: one file for each command.

mod options;
mod output;
mod serve;
mod webhook_config;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps node-readiness-controller, or any singleton operator, to one installation per cluster
#[derive(Parser)]
#[command(
    version,
    propagate_version = true,
    after_help = "Exit status: 0 fine, 1 refused or findings, 2 error."
)]
struct Cli {
    #[command(flatten)]
    cluster: options::Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    WebhookConfig(webhook_config::WebhookConfig),
}

/// How a command that ran to its end came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Fine = 0,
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

fn dispatch(Cli { cluster, command }: Cli) -> anyhow::Result<Outcome> {
    // Chosen outright, so that no dependency's features can leave rustls guessing.
    drop(rustls::crypto::ring::default_provider().install_default());
    // Two threads however large the node: more would cost memory and find no work.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(serve) => serve.run(&cluster).await,
            Command::WebhookConfig(config) => config.run(),
        }
    });
    // A login plugin or a name lookup may still hang on its thread.
    runtime.shutdown_background();
    outcome
}
