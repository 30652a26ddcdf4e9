//! Crates depend only on those below them in the table of `docs/architecture.md`.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

const ARCHITECTURE: &str = include_str!("../../../docs/architecture.md");

fn layers() -> Vec<&'static str> {
    let names = ARCHITECTURE.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    names.filter(|name| *name == "berth" || name.starts_with("berth-")).collect()
}

/// Each crate with the workspace's crates that it needs in order to build.
fn crates() -> Vec<(String, Vec<String>)> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    let read = |folder: fs::DirEntry| {
        let manifest = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap();
        let section = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
        let names = section
            .take_while(|line| !line.starts_with('['))
            .filter_map(|line| line.split(['.', ' ']).next());
        let own = names.filter(|name| name.starts_with("berth")).map(str::to_owned).collect();
        (folder.file_name().into_string().unwrap(), own)
    };
    folders.map(|folder| read(folder.unwrap())).collect()
}

#[test]
fn dependencies_point_down_the_table() {
    let layers = layers();
    let place = |name: &str| {
        layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} is not in the table"))
    };
    for (name, needs) in crates() {
        let own = place(&name);
        assert!(needs.iter().all(|needed| place(needed) > own), "{name} depends on one above it: {needs:?}");
    }
}

#[test]
fn the_sandbox_and_the_engine_depend_on_no_other_crate() {
    let alone: Vec<_> =
        crates().into_iter().filter(|(_, needs)| needs.is_empty()).map(|(name, _)| name).collect();
    assert!(
        ["berth-sandbox", "berth-engine"].iter().all(|name| alone.iter().any(|own| own == name)),
        "{alone:?}"
    );
}
