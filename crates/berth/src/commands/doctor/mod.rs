//! `berth doctor`.

mod arriving;
mod facts;
mod leaving;

use anyhow::bail;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use self::facts::ClusterFacts;
use super::connection::{Connection, runtime};
use super::kueue_version::VersionFlag;
use super::output::{BAD, Format, GOOD, NOTABLE, Table, paint};
use super::print;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// List what is in use that Kueue does not have, and how to undo it
    #[arg(long)]
    leaving: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// The swap works, but something will behave differently or could not be checked.
    Note,
    Blocker,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    remedy: String,
}

impl Level {
    fn about(self, subject: impl ToString, detail: impl ToString) -> Finding {
        Finding {
            level: self,
            subject: subject.to_string(),
            detail: detail.to_string(),
            remedy: String::new(),
        }
    }
}

impl Finding {
    fn with_remedy(self, remedy: impl ToString) -> Self {
        Self { remedy: remedy.to_string(), ..self }
    }
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let findings = runtime()?.block_on(async {
        let cluster = arguments.connection.open().await?;
        let namespace = match arguments.connection.namespace() {
            Some(namespace) => namespace.to_owned(),
            None => super::manager_namespace::find(&cluster.client).await,
        };
        let facts = ClusterFacts::take(&cluster, &namespace, arguments.version.given()?).await?;
        anyhow::Ok(match arguments.leaving {
            true => leaving::findings(&facts),
            false => arriving::findings(&facts, facts.missing_rights(&cluster).await),
        })
    })?;
    let blockers = findings.iter().filter(|it| it.level == Level::Blocker).count();
    let successor = if arguments.leaving { "Kueue" } else { "Berth" };
    print(&arguments.output.render(&json!({"ready": blockers == 0, "findings": findings}), || {
        let verdict = if blockers == 0 { format!("Ready for {successor}.\n") } else { String::new() };
        Ok(table(&findings)? + &verdict)
    })?)?;
    if blockers > 0 {
        bail!("not ready for {successor}; blockers: {blockers}");
    }
    Ok(())
}

fn table(findings: &[Finding]) -> anyhow::Result<String> {
    let mut table = Table::new(["", "SUBJECT", "FINDING"]);
    for Finding { level, subject, detail, remedy } in findings {
        let level = match level {
            Level::Ok => paint(GOOD, "ok"),
            Level::Note => paint(NOTABLE, "note"),
            Level::Blocker => paint(BAD, "BLOCKER"),
        };
        table.row([level, subject.into(), detail.into()]);
        if !remedy.is_empty() {
            table.row(["", "", &format!("-> {remedy}")]);
        }
    }
    table.render()
}
