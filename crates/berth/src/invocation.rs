//! The words that the program was started with, put into the form that the parser takes.

use std::ffi::OsString;
use std::path::Path;

use clap::{ArgAction, Command};

use crate::commands::connection::Connection;

pub(crate) struct Invocation {
    /// The name of the file that was run.
    pub(crate) program: String,
    words: Vec<OsString>,
}

impl Invocation {
    pub(crate) fn new(line: impl IntoIterator<Item = OsString>) -> Self {
        let mut line = line.into_iter();
        let path = line.next().unwrap_or_default();
        let program =
            Path::new(&path).file_name().map_or("berth".into(), |it| it.to_string_lossy().into_owned());
        Self { program, words: line.collect() }
    }

    /// Returns the name that the user types, if the program stands in for kueuectl. It is then never the manager.
    pub(crate) fn plugin_name(&self) -> Option<String> {
        self.program
            .starts_with("kubectl-")
            .then(|| self.program.replacen('-', " ", 1))
            .or_else(|| (self.program == "kueuectl").then(|| self.program.clone()))
    }

    /// The words to complete, if kubectl is asking.
    pub(crate) fn to_complete(&self) -> Option<&[OsString]> {
        match self.words.split_first() {
            _ if self.program.starts_with("kubectl_complete-") => Some(&self.words),
            Some((first, rest)) if first == "__complete" => Some(rest),
            _ => None,
        }
    }

    /// Go's flag libraries are more lenient than ours, and Deployments and scripts are written for them.
    pub(crate) fn line(&self, root: &Command) -> Vec<OsString> {
        let (mut words, mut leading) = (self.words.clone(), 0);
        while let Some(length) = Connection::flag_length(&words[leading..]) {
            leading += length;
        }
        match words.get(leading).and_then(|word| root.find_subcommand(word)) {
            Some(command) => {
                words[..=leading].rotate_right(1);
                let verbatim = words.split_off(words.iter().position(|it| it == "--").unwrap_or(words.len()));
                words = words
                    .into_iter()
                    .filter_map(|word| without_boolean_value(word, command))
                    .chain(verbatim)
                    .collect();
            }
            None => words.iter_mut().for_each(double_the_dash),
        }
        [self.program.clone().into()].into_iter().chain(words).collect()
    }
}

/// The manager's long flags may be written with only one dash.
fn double_the_dash(word: &mut OsString) {
    if let Some(flag) =
        word.to_str().filter(|it| it.len() > 2 && it.starts_with('-') && !it.starts_with("--"))
    {
        *word = format!("-{flag}").into();
    }
}

/// `--yes=true` is `--yes`, and `--yes=false` is nothing.
fn without_boolean_value(word: OsString, command: &Command) -> Option<OsString> {
    match word.to_str().and_then(|it| it.split_once('=')) {
        Some((flag, value @ ("true" | "false"))) if is_switch(flag, command) => {
            (value == "true").then(|| flag.into())
        }
        _ => Some(word),
    }
}

fn is_switch(flag: &str, command: &Command) -> bool {
    let mut switches = command.get_arguments().filter(|it| matches!(it.get_action(), ArgAction::SetTrue));
    switches.any(|it| {
        it.get_long().is_some_and(|long| flag == format!("--{long}"))
            || it.get_short().is_some_and(|short| flag == format!("-{short}"))
    }) || command.get_subcommands().any(|inner| is_switch(flag, inner))
}
