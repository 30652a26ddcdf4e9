//! `berth lint`.

use std::path::PathBuf;

use anyhow::bail;
use berth_insight::{Finding, LINT_RULES};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::kueue_version::VersionFlag;
use super::output::{BAD, Format, Table, paint};
use super::{cluster, files, print, warn};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Manifests or a snapshot, in place of the live cluster; later files override earlier ones
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", conflicts_with_all = NAMING_A_CLUSTER)]
    files: Vec<PathBuf>,
    /// Do not report what these rules find
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = LINT_RULES)]
    allow: Vec<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// The manager's Configuration; otherwise the one among the files or in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut objects = files::objects(arguments.version, arguments.config.iter().chain(&arguments.files))?;
    if arguments.files.is_empty() {
        runtime()?.block_on(async {
            let client = arguments.connection.open().await?.client;
            cluster::read_all(&client, &mut objects).await?;
            cluster::read_nodes(&client, &mut objects).await;
            anyhow::Ok(())
        })?;
    } else {
        files::require_some(&objects)?;
    }

    let (mut findings, warnings) = berth_insight::lint(objects, Timestamp::now())?;
    warnings.iter().for_each(|warning| warn(warning));
    findings.retain(|finding| !arguments.allow.iter().any(|rule| rule == finding.rule));
    print(&arguments.output.render(&json!({"findings": findings}), || table(&findings))?)?;
    match findings.len() {
        0 => Ok(()),
        1 => bail!("found 1 mistake"),
        count => bail!("found {count} mistakes"),
    }
}

fn table(findings: &[Finding]) -> anyhow::Result<String> {
    if findings.is_empty() {
        return Ok("No mistakes found.\n".to_owned());
    }
    let mut table = Table::new(["OBJECT", "RULE", "PROBLEM"]);
    for Finding { object, rule, field, problem, .. } in findings {
        table.row([object.into(), paint(BAD, rule), format!("{field}: {problem}").into()]);
    }
    table.render()
}
