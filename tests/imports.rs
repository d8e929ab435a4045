//! Holds the code to docs/architecture.md: imports run one way between the rooms, and in no circle between files.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The parts of a path, such as `["lifecycle", "tx"]`. The crate's root has none.
type Names = Vec<String>;

#[derive(Default)]
struct File {
    /// What each name that it imports or re-exports stands for.
    aliases: BTreeMap<String, Names>,
    /// The paths that it uses itself.
    paths: Vec<Names>,
}

impl File {
    fn import(&mut self, tree: &UseTree, mut path: Names, is_own: bool) {
        let (name, alias) = match tree {
            UseTree::Path(inner) => {
                return self.import(&inner.tree, [path, vec![inner.ident.to_string()]].concat(), is_own);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.import(item, path.clone(), is_own));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(it) => (it.ident.to_string(), None),
            UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
        };
        path.extend((name != "self").then_some(name));
        self.aliases.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        self.paths.extend(is_own.then_some(path));
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|it| it.meta.require_list().is_ok_and(|list| list.tokens.to_string() == "test"))
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(&item.tree, Vec::new(), matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths
            .extend((path.segments.len() > 1).then(|| path.segments.iter().map(|it| it.ident.to_string()).collect()));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).filter(|word| word.contains("::"));
        self.paths.extend(words.map(|path| path.split("::").map(String::from).collect()));
    }
}

struct Crate(BTreeMap<Names, File>);

impl Crate {
    /// Each source with its path below `src/`.
    fn of(sources: impl IntoIterator<Item = (String, String)>) -> Self {
        let read = |(path, text): (String, String)| {
            let mut file = File::default();
            file.visit_file(&syn::parse_file(&text).unwrap());
            let names = path.trim_end_matches(".rs").split('/').filter(|name| !["mod", "lib"].contains(name));
            (names.map(String::from).collect(), file)
        };
        Self(sources.into_iter().map(read).collect())
    }

    /// The file that defines what `path` means in the file `from`, through any re-exports. `None` if it is not ours.
    fn home(&self, from: &Names, path: &[String]) -> Option<Names> {
        let mut at = from.clone();
        for (place, name) in path.iter().enumerate() {
            let child = [at.clone(), vec![name.clone()]].concat();
            match (name.as_str(), self.0.get(&at)?.aliases.get(name)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child)
                    && (place + 1 < path.len() || !self.0[&at].aliases.contains_key(name)) =>
                {
                    at = child
                }
                (_, Some(alias)) if alias[0] != *name => return self.home(&at, &[alias, &path[place + 1..]].concat()),
                _ => return (place > 0).then_some(at),
            }
        }
        Some(at)
    }

    /// Each file with each other that it uses.
    fn imports(&self) -> BTreeSet<(String, String)> {
        let of = |(from, file): (&Names, &File)| {
            let homes = file.paths.iter().filter_map(|path| self.home(from, path)).filter(|home| home != from);
            Vec::from_iter(homes.map(|home| (from.join("/"), home.join("/"))))
        };
        self.0.iter().flat_map(of).collect()
    }

    /// The imports that are left when all that lead into no circle, or out of none, are taken away.
    fn circles(&self) -> BTreeSet<(String, String)> {
        let mut imports = self.imports();
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
            let count = imports.len();
            imports.retain(|(from, to)| used.contains(from) && users.contains(to));
            if imports.len() == count {
                return imports;
            }
        }
    }
}

/// All but the tests and their fakes.
fn sources() -> Vec<(String, String)> {
    let source = format!("{ROOT}/src/");
    let paths = glob::glob(&format!("{}**/*.rs", glob::Pattern::escape(&source))).unwrap().flatten();
    let named = paths.map(|path| (path.strip_prefix(&source).unwrap().display().to_string(), path));
    let ours = named.filter(|(name, _)| {
        !["test", "main.rs", "fuzz.rs"].iter().any(|it| name.starts_with(it) || name.contains("/test"))
    });
    ours.map(|(name, path)| (name, std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(Crate::of(sources()).circles(), [].into());
}

#[test]
fn a_circle_is_seen_however_it_is_written() {
    let circles = |text: &str| {
        let files = [
            ("lib.rs", ""),
            ("a/mod.rs", "pub use self::one::One;"),
            ("a/one.rs", "use super::two::Two;"),
            ("a/two.rs", text),
        ];
        Crate::of(files.map(|(path, text)| (path.into(), text.into()))).circles().len()
    };
    for text in [
        "use super::one::One;",
        "use super::One;",
        "use super::one::*;",
        "use crate::{a::{self, one as first}};",
        "fn f() { crate::a::one::g() }",
        "fn f() { vec![super::One::new()]; }",
    ] {
        assert_eq!(circles(text), 2, "{text}");
    }
    assert_eq!(circles("use std::one::One; #[cfg(test)] mod tests { use crate::a::One; }"), 0);
}

#[test]
fn rooms_import_only_from_those_below() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let rows = Regex::new(r"(?m)^\| (`[a-z/`, ]+`) \|").unwrap();
    let rows = Vec::from_iter(rows.captures_iter(&page).map(|row| row[1].replace('`', "")));
    // Its row, and its name there. A longer name is a room inside a room.
    let place = |file: &str| {
        let rooms = rows.iter().enumerate().flat_map(|(row, rooms)| rooms.split(", ").map(move |room| (row, room)));
        let holding = rooms.filter(|(_, room)| format!("{file}/").starts_with(&format!("{room}/")));
        holding.max_by_key(|(_, room)| room.len()).unwrap_or_else(|| panic!("{file} is in no room"))
    };
    let imports = Crate::of(sources()).imports();
    assert!(imports.len() > 500);
    for (from, to) in imports {
        assert!(place(&from).0 < place(&to).0 || place(&from) == place(&to), "{from} uses {to}");
    }
}

#[test]
fn policy_is_pure() {
    let effects =
        Regex::new(r"\b(async|fs|Instant|SystemTime|seconds_since_1970|read_text|Context|Events|Store)\b").unwrap();
    let policies = Vec::from_iter(sources().into_iter().filter(|(name, _)| name.starts_with("lifecycle/policy/")));
    assert!(policies.len() > 5);
    for (name, text) in policies {
        assert_eq!(effects.find(&text).map(|found| found.as_str()), None, "{name}");
    }
}
