//! This command runs a range of seeds, or every mode.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use berth_sim::{Counts, Features, Load, MODES, Measures, Mode, Options, Plant, Turns, simulate};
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
    /// Run each mode until everything on its list has happened, and fail if something never does
    #[arg(long, conflicts_with_all = ["seeds", "replay", "plant", "Features", "multikueue"])]
    every_mode: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Load(Load),
    Turns(Turns),
}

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
    let passed = match arguments.every_mode {
        true => run_every_mode(arguments.from, &mut out)?,
        false => run_range(&arguments, &mut out)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Default)]
struct Totals {
    counts: Counts,
    seeds: u64,
    failures: u32,
}

impl Totals {
    fn run(&mut self, seed: u64, options: Options, out: &mut impl Write) -> std::io::Result<()> {
        let report = simulate(seed, options);
        report.trace.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        report.counts.into_iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
        self.seeds += 1;
        if let Some(violation) = report.violation {
            writeln!(out, "seed {seed}: {violation}")?;
            self.failures += 1;
        }
        Ok(())
    }

    /// Prints what the mode has not reached. Returns false if the seeds should have been enough for that.
    fn check_coverage(&self, mode: &Mode, out: &mut impl Write) -> std::io::Result<bool> {
        let (missing, is_due) = (mode.missing(&self.counts), self.seeds >= mode.most_seeds);
        let verdict = if is_due { "never happened" } else { "has not happened yet" };
        missing.iter().try_for_each(|what| writeln!(out, "{verdict}: {what}"))?;
        Ok(missing.is_empty() || !is_due)
    }
}

fn run_range(arguments: &Arguments, out: &mut impl Write) -> std::io::Result<bool> {
    let &Arguments { multikueue, plant, features, replay, .. } = arguments;
    let options = Options { trace: replay.is_some(), plant, features, multikueue };
    let (from, seeds) = replay.map_or((arguments.from, arguments.seeds), |seed| (seed, 1));
    let mut totals = Totals::default();
    while totals.seeds < seeds && totals.failures < MOST_FAILURES {
        totals.run(from.wrapping_add(totals.seeds), options, out)?;
    }
    totals.counts.iter().try_for_each(|(what, count)| writeln!(out, "{count:>10}  {what}"))?;
    let mode = Mode::of(options).filter(|_| replay.is_none());
    let is_covered = mode.map_or(Ok(true), |mode| totals.check_coverage(mode, out))?;
    writeln!(out, "{} seeds, {} failed", totals.seeds, totals.failures)?;
    Ok(totals.failures == 0 && is_covered)
}

/// The number of seeds is not fixed, because almost any change to the manager moves a rare event to another seed.
fn run_every_mode(from: u64, out: &mut impl Write) -> std::io::Result<bool> {
    let mut passed = true;
    for mode in MODES {
        writeln!(out, "== {}", mode.name)?;
        let (mut totals, began) = (Totals::default(), Instant::now());
        while totals.seeds < mode.most_seeds
            && totals.failures < MOST_FAILURES
            && (totals.seeds < mode.fewest_seeds || !mode.missing(&totals.counts).is_empty())
        {
            totals.run(from.wrapping_add(totals.seeds), mode.options(), out)?;
        }
        passed &= totals.check_coverage(mode, out)? && totals.failures == 0;
        writeln!(out, "{} seeds, {} failed, {:.0?}", totals.seeds, totals.failures, began.elapsed())?;
    }
    Ok(passed)
}
