//! What commands print: tables, `-o` forms, colour and warnings.

use std::collections::BTreeSet;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::Mutex;

use berth_api::documents;
use clap::ValueEnum;
use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> std::io::Result<()> {
    print_if_read(text).map(drop)
}

/// Like [`print`], for a command that goes on until it is stopped: `false` once the reader has gone.
pub(crate) fn print_if_read(text: &str) -> std::io::Result<bool> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Prints a line on standard error, which may be a closed pipe too.
pub(crate) fn print_to_stderr(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

/// Prints each warning once, however often a command that follows the cluster meets it.
pub(crate) fn warn(warning: &str) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(warning.to_owned())) {
        print_to_stderr(&format!("warning: {warning}"));
    }
}

/// Removes from untrusted text everything that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    let reorders = |character| matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() || reorders(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// Returns a cell that no spreadsheet takes for a formula.
pub(crate) fn csv_text(cell: &str) -> String {
    format!(
        "{}{}",
        if cell.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" },
        printable(cell)
    )
}

/// Output that is meant for programs: exact in a pipe, and [`printable`] but for its layout on a terminal.
pub(crate) fn document(text: String) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    if std::io::stdout().is_terminal() {
        text.split('\n').map(line).collect::<Vec<_>>().join("\n")
    } else {
        text
    }
}

/// Returns true if standard output takes colour and cursor moves.
pub(crate) fn is_terminal() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Text that is safe to print. Any string turns into one.
#[derive(Clone, Default)]
pub(crate) struct Cell(String);

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(printable(text.as_ref()))
    }
}

impl std::fmt::Display for Cell {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Colours the text on a terminal, unless `NO_COLOR` is set.
pub(crate) fn paint(style: Style, text: impl AsRef<str>) -> Cell {
    match is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()) {
        true => Cell(format!("{style}{}{style:#}", Cell::from(text))),
        false => text.into(),
    }
}

/// Columns three spaces apart, as kubectl has them.
#[derive(Default)]
pub(crate) struct Table(String);

impl Table {
    pub(crate) fn new(headings: impl IntoIterator<Item = impl Into<Cell>>) -> Self {
        let mut table = Self::default();
        table.row(headings);
        table
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.0 += &cells.into_iter().map(|cell| cell.into().0).collect::<Vec<_>>().join("\t");
        self.0.push('\n');
    }

    pub(crate) fn render(&self) -> anyhow::Result<String> {
        let mut aligned = tabwriter::TabWriter::new(Vec::new()).minwidth(3).padding(3).ansi(true);
        aligned.write_all(self.0.as_bytes())?;
        Ok(String::from_utf8(aligned.into_inner()?)?)
    }
}

/// The `-o` of a command that prints a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    #[value(alias = "text")]
    Table,
    Json,
    Yaml,
}

impl Format {
    /// `for_people` gives the default form.
    pub(crate) fn render(
        self,
        report: &impl Serialize,
        for_people: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<String> {
        Ok(match self {
            Self::Table => for_people()?,
            Self::Json => document(serde_json::to_string_pretty(report)? + "\n"),
            Self::Yaml => document(documents::to_yaml(&[serde_json::to_value(report)?])?),
        })
    }
}
