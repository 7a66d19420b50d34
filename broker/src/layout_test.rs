//! Reads the broker's source, and checks which of its top-level modules import which, and that
//! the layers below the API keep to their own errors.
//!
//! It relies on rustfmt's layout. Code under `#[cfg(test)]` may import anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The folders under `connectors` that hold one upstream each.
const UPSTREAMS: &[&str] = &["postgres", "mysql", "sqlite", "kafka", "replica"];

/// A path from the crate's root.
type ModulePath = Vec<String>;
/// A module, and a path that it names.
type Import = (ModulePath, ModulePath);

fn is_allowed(from: &[String], to: &[String]) -> bool {
    let upstream =
        |path: &[String]| path.get(1).filter(|it| UPSTREAMS.contains(&it.as_str())).cloned();
    match (from[0].as_str(), to[0].as_str()) {
        ("connectors", "connectors") => {
            upstream(from).zip(upstream(to)).is_none_or(|(a, b)| a == b)
        }
        (from, to) if from == to || to == "Result" => true,
        ("connectors", to) => to == "ingest",
        (from, "app") => matches!(from, "api" | "server" | "cli"),
        (from, "api") => matches!(from, "server" | "cli"),
        ("ingest", "connectors" | "sources") => false,
        ("writer" | "store", "connectors" | "ingest" | "sources") => false,
        _ => true,
    }
}

/// `text` without its comments and its test-only items.
fn product_code(text: &str) -> String {
    let (mut lines, mut code) = (text.lines(), String::new());
    while let Some(line) = lines.next() {
        let indent = line.len() - line.trim_start().len();
        if line.trim() == "#[cfg(test)]" {
            let ends_item = |line: &str| {
                line.get(indent..).is_some_and(|rest| {
                    !rest.starts_with([' ', '/', '#']) && rest.ends_with([';', '}', ','])
                })
            };
            lines.find(|line| ends_item(line));
        } else if !line.trim_start().starts_with("//") {
            code.extend([line, "\n"]);
        }
    }
    code
}

/// Adds each path of the tree at the start of `text`, such as `a::{b, c::D}`, and returns the rest.
fn read_tree<'a>(text: &'a str, mut path: ModulePath, paths: &mut Vec<ModulePath>) -> &'a str {
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = read_tree(rest.trim_start(), path.clone(), paths);
            let end = rest.find([',', '}']).unwrap();
            if rest[end..].starts_with('}') {
                return &rest[end + 1..];
            }
            rest = &rest[end + 1..];
        }
    }
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    match &text[..end] {
        "" => return text,
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        name => path.push(name.to_owned()),
    }
    match text[end..].strip_prefix("::") {
        Some(rest) if !rest.starts_with(['*', '<']) => read_tree(rest, path, paths),
        _ => {
            paths.push(path);
            &text[end..]
        }
    }
}

fn imports_in(module: &ModulePath, code: &str) -> Vec<Import> {
    let (mut paths, mut rest) = (Vec::new(), code);
    while let Some(start) = ["crate::", "super::"].iter().filter_map(|word| rest.find(word)).min() {
        rest = read_tree(&rest[start..], module.clone(), &mut paths);
    }
    paths.into_iter().filter(|path| !path.is_empty()).map(|path| (module.clone(), path)).collect()
}

/// Adds each module that `code` declares, and those below them, with its product code.
fn read_modules(
    folder: &Path,
    parent: &ModulePath,
    code: &str,
    modules: &mut Vec<(ModulePath, String)>,
) {
    for line in code.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let [.., "mod", name] = words[..] else { continue };
        let Some(name) = name.strip_suffix(';') else { continue };
        let files = [folder.join(format!("{name}.rs")), folder.join(name).join("mod.rs")];
        let text = files.iter().find_map(|file| std::fs::read_to_string(file).ok()).expect(name);
        let (module, code) = ([&parent[..], &[name.to_owned()]].concat(), product_code(&text));
        read_modules(&folder.join(name), &module, &code, modules);
        modules.push((module, code));
    }
}

/// Each forbidden import, and each import that is part of a cycle.
fn faults(imports: &[Import]) -> BTreeSet<String> {
    let mut graph = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (from, to) in imports {
        graph.entry(&from[0]).or_default().insert(&to[0]);
    }
    let reaches = |start: &str, goal: &str| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(graph.get(module).into_iter().flatten().filter(|to| seen.insert(**to)));
        }
        seen.contains(goal)
    };
    let fault = |(from, to): &Import| {
        let fault = if !is_allowed(from, to) {
            "may not import"
        } else if from[0] != to[0] && reaches(&to[0], &from[0]) {
            "is in a cycle with"
        } else {
            return None;
        };
        Some(format!("{} {fault} {}", from.join("::"), to.join("::")))
    };
    imports.iter().filter_map(fault).collect()
}

#[test]
fn no_module_has_a_forbidden_import_or_is_in_a_cycle() {
    let (folder, mut modules) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    read_modules(&folder, &Vec::new(), &product_code(include_str!("main.rs")), &mut modules);
    let imports: Vec<_> =
        modules.iter().flat_map(|(module, code)| imports_in(module, code)).collect();
    assert!(imports.iter().any(|(from, to)| from[0] == "writer" && to[0] == "store"));
    assert_eq!(faults(&imports), BTreeSet::new());
}

/// The lines of `text` that name the API's error, other than a record's stored failure.
fn wire_errors(text: &str) -> Vec<String> {
    const STORED_FAILURE: &str = "pub failure: Option<Problem>,";
    let code = product_code(text);
    let is_wire = |word: &str| matches!(word, "Problem" | "ErrorCode" | "StatusCode");
    let is_for_record = |line: &str| {
        line.trim() == STORED_FAILURE || (line.starts_with("use ") && code.contains(STORED_FAILURE))
    };
    let lines = code.lines().filter(|line| {
        line.split(|c: char| !c.is_alphanumeric()).any(is_wire) && !is_for_record(line)
    });
    lines.map(str::to_owned).collect()
}

#[test]
fn engine_store_and_writer_name_the_wire_error_only_where_they_map_to_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut found = Vec::new();
    for (layer, top) in
        [("../engine/src", "lib.rs"), ("src/store", "mod.rs"), ("src/writer", "mod.rs")]
    {
        let folder = root.join(layer);
        let text = std::fs::read_to_string(folder.join(top)).unwrap();
        let mut modules = vec![(Vec::new(), product_code(&text))];
        read_modules(&folder, &Vec::new(), &product_code(&text), &mut modules);
        for (module, code) in modules {
            let mut lines = wire_errors(&code);
            if module == ["error"] {
                assert!(!lines.is_empty(), "{layer} has no mapping");
                continue;
            }
            // The crate's `Result` fails with a `Problem`.
            let imports = imports_in(&[vec![layer.to_owned()], module.clone()].concat(), &code);
            lines.extend(
                imports
                    .iter()
                    .filter(|(_, to)| to == &["Result"])
                    .map(|_| "crate::Result".to_owned()),
            );
            found.extend(lines.iter().map(|line| format!("{layer} {}: {line}", module.join("::"))));
        }
    }
    assert_eq!(found, Vec::<String>::new());
}

#[test]
fn a_planted_wire_error_is_found_beside_a_stored_failure() {
    let text =
        "use erstwhile_schemas::Problem;\n    pub failure: Option<Problem>,\nfn f() -> Problem {";
    assert_eq!(wire_errors(text), ["fn f() -> Problem {"]);
}

#[test]
fn planted_imports_are_found_except_in_comments_and_tests() {
    let files = [
        (
            "connectors::postgres",
            "use crate::{\n    Result,\n    ingest::{A, B},\n    store::C,\n};",
        ),
        ("connectors::postgres::slot", "use super::super::mysql::D;\nuse super::E;"),
        ("access", "use crate::config::F;"),
        ("config", "fn f() {\n    crate::access::g();\n}"),
        (
            "query",
            "// crate::app\n#[cfg(test)]\nmod tests {\n    use crate::app::H;\n}\nuse super::app::I;",
        ),
    ];
    let imports = files.iter().flat_map(|(module, text)| {
        imports_in(&module.split("::").map(str::to_owned).collect(), &product_code(text))
    });
    assert_eq!(
        Vec::from_iter(faults(&imports.collect::<Vec<_>>())),
        [
            "access is in a cycle with config::F",
            "config is in a cycle with access::g",
            "connectors::postgres may not import store::C",
            "connectors::postgres::slot may not import connectors::mysql::D",
            "query may not import app::I",
        ]
    );
}
