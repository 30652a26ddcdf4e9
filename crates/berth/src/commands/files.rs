//! What `-f` names.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use berth_api::documents::MAX_BYTES;
use berth_insight::Objects;

use super::kueue_version::VersionFlag;

type Each<'a> = dyn FnMut(&str, &[u8]) -> anyhow::Result<()> + 'a;

/// Hands `each` the name and content of the file, of each manifest in the folder, or of standard input for `-`.
pub(super) fn read(path: &Path, each: &mut Each) -> anyhow::Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    if path == Path::new("-") {
        return read_file("standard input", std::io::stdin().lock(), each);
    }
    if !path.is_dir() {
        return read_file(
            &path.display().to_string(),
            std::fs::File::open(path).with_context(unreadable)?,
            each,
        );
    }
    let mut files: Vec<_> = path
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .with_context(unreadable)?;
    let is_manifest = |file: &PathBuf| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(known)))
    };
    files.retain(|file| file.is_file() && is_manifest(file));
    files.sort();
    if files.is_empty() {
        bail!("{} holds no .yaml, .yml or .json file", path.display());
    }
    files.iter().try_for_each(|file| read(file, each))
}

/// Later files override earlier ones.
pub(super) fn objects<'a>(
    version: VersionFlag,
    paths: impl IntoIterator<Item = &'a PathBuf>,
) -> anyhow::Result<Objects> {
    let mut objects = Objects::new(version.given()?);
    for path in paths {
        read(path, &mut |name, content| Ok(objects.add_file(name, content)?))?;
    }
    Ok(objects)
}

/// An export that failed must not pass for an empty cluster.
pub(super) fn require_some(objects: &Objects) -> anyhow::Result<()> {
    ensure!(!objects.is_empty(), "the files hold no object");
    Ok(())
}

/// Reads the file of a flag that takes one file, or `-`. An error names the file.
pub(super) fn read_one<T>(path: &Path, parse: impl Fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<T> {
    ensure!(!path.is_dir(), "{} is a folder, not a file", path.display());
    let mut parsed = None;
    read(path, &mut |name, content| {
        parsed = Some(parse(content).with_context(|| name.to_owned())?);
        Ok(())
    })?;
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

fn read_file(name: &str, reader: impl Read, each: &mut Each) -> anyhow::Result<()> {
    let mut content = Vec::new();
    reader
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut content)
        .with_context(|| format!("cannot read {name}"))?;
    each(name, &content)
}

/// Returns the name and content of every file that the paths name, for commands that need them more than once.
pub(super) fn read_all<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let mut contents = Vec::new();
    for path in paths {
        read(path, &mut |name, content| {
            contents.push((name.to_owned(), content.to_owned()));
            Ok(())
        })?;
    }
    Ok(contents)
}
