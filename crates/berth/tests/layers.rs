//! The crates, and the modules of `berth-control`, keep to the two tables of `docs/architecture.md`.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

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

/// The modules of `berth-control` in the order of their table, such as `store/` and `features/time/`.
fn modules() -> Vec<&'static str> {
    let names = ARCHITECTURE.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    names.filter(|name| name.ends_with('/')).collect()
}

/// Returns each source file of `berth-control` below `src`, with its code.
fn control_files() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../berth-control/src");
    let (mut folders, mut files) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let text = fs::read_to_string(&path).unwrap();
            let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            files.push((path.strip_prefix(&root).unwrap().to_owned(), code.join("\n")));
        }
    }
    files
}

fn identifier(text: &str) -> &str {
    &text[..text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len())]
}

/// Returns what is wrong with the paths in one file.
fn forbidden_imports(path: &Path, code: &str) -> Vec<String> {
    let modules = modules();
    let Some(own) = modules.iter().position(|module| path.starts_with(module)) else {
        let is_root = ["lib.rs", "features/mod.rs"].iter().any(|root| path == Path::new(root));
        return Vec::from_iter((!is_root).then(|| "it is in no module of the table".to_owned()));
    };
    let is_allowed = |imported: &str| {
        let folders = imported.replace("::", "/") + "/";
        match modules[own].starts_with("features/") && identifier(imported) == "features" {
            true => folders.starts_with(modules[own]),
            false => {
                modules[..=own].iter().any(|module| module.split('/').next() == Some(identifier(imported)))
            }
        }
    };
    let absolute = code.split("crate::").skip(1).map(|rest| rest.lines().next().unwrap());
    let mut faults: Vec<_> =
        absolute.filter(|it| !is_allowed(it)).map(|it| format!("it uses crate::{it}")).collect();
    let inner = path.strip_prefix(modules[own]).unwrap();
    let depth = inner.components().count() - usize::from(inner.ends_with("mod.rs"));
    let outside_tests = code.split("mod tests {").next().unwrap();
    faults.extend(
        outside_tests.contains(&"super::".repeat(depth + 1)).then(|| "it leaves by super".to_owned()),
    );
    faults
}

#[test]
fn a_module_of_control_imports_only_from_rows_above_its_own_and_features_not_from_each_other() {
    let files = control_files();
    for module in modules() {
        assert!(files.iter().any(|(path, _)| path.starts_with(module)), "{module} does not exist");
    }
    for (path, code) in &files {
        assert_eq!(forbidden_imports(path, code), [""; 0], "{}", path.display());
    }
}

#[test]
fn each_kind_of_forbidden_import_is_seen() {
    let table = [
        ("store/jobs.rs", "use crate::scheduler::Scheduler;"),
        ("store/jobs.rs", "use crate::{base, control};"),
        ("store/jobs.rs", "use super::super::control::Control;"),
        ("store/mod.rs", "use super::Control;"),
        ("features/budgets/runs.rs", "use crate::features::topology::TopologyState;"),
        ("features/recovery/mod.rs", "use crate::features::Features;"),
        ("stray.rs", ""),
    ];
    for (path, code) in table {
        assert_eq!(forbidden_imports(Path::new(path), code).len(), 1, "{path}: {code}");
    }
}

/// Returns the types for which the code has an `impl` block.
fn implemented(code: &str) -> impl Iterator<Item = &str> {
    code.lines().filter(|line| line.starts_with("impl ") || line.starts_with("impl<")).map(|line| {
        let generics_end = || line.find("> ").filter(|_| line.starts_with("impl<")).map_or(5, |end| end + 2);
        identifier(line.split_once(" for ").map_or_else(|| &line[generics_end()..], |(_, rest)| rest))
    })
}

#[test]
fn a_types_methods_stay_in_its_folder() {
    let files = control_files();
    let defines = |code: &str, name: &str| {
        ["struct ", "enum "].iter().any(|word| code.split(word).skip(1).any(|rest| identifier(rest) == name))
    };
    for (path, code) in &files {
        for name in implemented(code) {
            let homes: Vec<_> =
                files.iter().filter(|(_, code)| defines(code, name)).map(|(path, _)| path).collect();
            let is_at_home = homes.iter().any(|home| path.starts_with(home.parent().unwrap()));
            assert!(homes.is_empty() || is_at_home, "{} implements {name}, of {homes:?}", path.display());
        }
    }
    let of_control = files.iter().filter(|(_, code)| implemented(code).any(|name| name == "Control")).count();
    assert!((1..=6).contains(&of_control), "Control has methods in {of_control} files");
}
