//! Runs each load for each manager, and prints the figures side by side.

use std::io::Write;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::loads::Load;
use crate::manager::Manager;
use crate::site::Site;

/// Put managers under the same loads, each on a fresh cluster
#[derive(Debug, clap::Parser)]
pub struct Compare {
    /// A manager's binary, and after a comma the YAML of its install. Without one, Berth runs under its own
    #[arg(required = true, value_name = "BINARY[,MANIFEST]")]
    managers: Vec<Manager>,
    /// Run only this load; may be repeated
    #[arg(long = "load", value_name = "LOAD", default_values = ["burst", "churn", "backlog", "gangs"])]
    loads: Vec<Load>,
    /// The size of each load
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    percent: u32,
}

impl Compare {
    pub async fn run(&self, out: &mut impl Write) -> Result<()> {
        for load in &self.loads {
            let title = load.to_possible_value().context("a load has no name")?;
            let (title, mut columns) = (title.get_name(), Vec::new());
            for manager in &self.managers {
                let mut site = Site::start(manager, 1, Vec::new()).await?;
                let figures = load.run(&mut site, self.percent).await;
                columns.push((
                    manager.name(),
                    figures.with_context(|| format!("{title} of {}", manager.name()))?,
                ));
            }
            write!(out, "\n{title:38}")?;
            columns.iter().try_for_each(|(name, _)| write!(out, "  {name:>8}"))?;
            for (row, (label, _)) in columns[0].1.iter().enumerate() {
                write!(out, "\n{label:38}")?;
                for (name, figures) in &columns {
                    write!(out, "  {:width$.2}", figures[row].1, width = name.len().max(8))?;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
