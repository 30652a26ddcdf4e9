//! This command compares managers under load, or soaks one.

use berth_bench::{Compare, Soak};
use clap::Parser;

/// Loads for Berth or Kueue, on a real control plane with pods
#[derive(Parser)]
enum Command {
    Compare(Compare),
    Soak(Soak),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut out = std::io::stdout();
    let work = async {
        match Command::parse() {
            Command::Compare(compare) => compare.run(&mut out).await,
            Command::Soak(soak) => soak.run(&mut out).await,
        }
    };
    // Dropping the work stops the processes that it has started.
    tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
}
