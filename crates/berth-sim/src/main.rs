//! Runs a range of seeds.

use std::io::Write;
use std::process::ExitCode;

use berth_sim::{COVERAGE, FLEET_COVERAGE, Features, Load, Measures, Options, Plant, Tally, Turns, simulate};
use clap::Parser;

/// Seeded fault simulation of Berth's manager
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 300)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this seed, and print every request and change
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Make the manager misbehave, to see a checker fail
    #[arg(long)]
    plant: Option<Plant>,
    #[command(flatten)]
    features: Features,
    /// Simulate a management cluster and two workers instead
    #[arg(long, conflicts_with_all = ["plant", "Features"])]
    multikueue: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Load(Load),
    Turns(Turns),
}

/// So many seeds meet even the rarest case.
const ENOUGH_FOR_COVERAGE: u64 = 300;
const MOST_FAILURES: u32 = 20;

fn main() -> std::io::Result<ExitCode> {
    let (arguments, mut out) = (Arguments::parse(), std::io::stdout().lock());
    if let Some(Command::Turns(turns)) = &arguments.command {
        return turns
            .run()
            .map(|()| ExitCode::SUCCESS)
            .map_err(|error| std::io::Error::other(format!("{error:#}")));
    }
    if let Some(Command::Load(load)) = arguments.command {
        let Measures { simulated, remote_writes_per_job, mean_wait, time_per_job, resident_kib } = load.run();
        writeln!(
            out,
            "simulated {simulated:.0?}, mean wait {mean_wait:.0?}, {remote_writes_per_job:.1} remote writes a job"
        )?;
        writeln!(out, "{time_per_job:.2?} a job, resident KiB after each quarter {resident_kib:?}")?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options {
        multikueue: arguments.multikueue,
        trace: arguments.replay.is_some(),
        plant: arguments.plant,
        features: arguments.features,
    };
    let (from, seeds) = arguments.replay.map_or((arguments.from, arguments.seeds), |seed| (seed, 1));
    let (mut total, mut ran, mut failures) = (Tally::default(), 0, 0);
    for seed in from..from.saturating_add(seeds) {
        let report = simulate(seed, options);
        report.trace.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        report.tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
        ran += 1;
        if let Some(violation) = report.violation {
            writeln!(out, "seed {seed}: {violation}")?;
            failures += 1;
        }
        if failures == MOST_FAILURES {
            break;
        }
    }
    total.iter().try_for_each(|(what, count)| writeln!(out, "{count:>10}  {what}"))?;
    let expected = if options.multikueue { FLEET_COVERAGE } else { COVERAGE };
    let missed: Vec<_> =
        expected.iter().filter(|what| ran >= ENOUGH_FOR_COVERAGE && !total.contains_key(**what)).collect();
    missed.iter().try_for_each(|what| writeln!(out, "never happened: {what}"))?;
    writeln!(out, "{ran} seeds, {failures} failed")?;
    Ok(if failures == 0 && missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
