//! Keeps the manual, the help and the wording of errors from drifting. `UPDATE_EXPECT=1` rewrites the snapshots.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use expect_test::expect_file;
use regex::Regex;
use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A user with no master, whose folders are all in one.
struct User(TempDir);

impl User {
    fn with(files: &[(&str, &str)]) -> Self {
        let user = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = user.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        user
    }

    /// The exit status, and all that it printed through a pipe at 80 columns.
    fn run(&self, words: &[&str]) -> (i32, String) {
        let home = self.0.path();
        let mut command = Command::new(env!("CARGO_BIN_EXE_provision"));
        command.args(words).current_dir(home).env_clear().env("COLUMNS", "80").env("PATH", "/usr/bin:/bin");
        command.env("HOME", home).env("PROVISION_SETTINGS", home).env("SALT_CONFIG_DIR", home.join("salt"));
        let ran = command.env("PROVISION_STATE", home.join("state")).env("PROVISION_CACHE", home.join("cache"));
        let ran = ran.output().unwrap();
        let said = String::from_utf8([ran.stderr, ran.stdout].concat()).unwrap();
        (ran.status.code().unwrap(), said.replace(home.to_str().unwrap(), "~"))
    }
}

fn files(pattern: &str) -> impl Iterator<Item = (PathBuf, String)> + use<> {
    let found = glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(ROOT))).unwrap();
    found.flatten().map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    files("*.md").chain(files("docs/*.md")).chain(files("vagrant/*.md"))
}

fn matches(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// Adds the help of `command` and of all below it, without the sections of flags that stand above already.
fn describe(user: &User, command: &[&str], page: &mut String) {
    let (_, help) = user.run(&[command, &["--help"]].concat());
    let sections = help.trim_end().split("\n\n").map(|section| match section.split_once('\n') {
        Some(("Everywhere:", _)) if !command.is_empty() => "Everywhere: as above".into(),
        Some(("The machine:", flags)) if !command.is_empty() => {
            let flags = matches(r"(?m)^ {2,6}(--?[a-zA-Z-]+)", flags);
            format!(
                "The machine, as above:\n  {}",
                Vec::from_iter(flags.chunks(7).map(|row| row.join(" "))).join("\n  ")
            )
        }
        _ => Vec::from_iter(section.lines().map(str::trim_end)).join("\n"),
    });
    let title = [&["provision"], command].concat().join(" ");
    write!(page, "\n## {title}\n\n```text\n{}\n```\n", Vec::from_iter(sections).join("\n\n")).unwrap();
    for listing in matches(r"(?s)Commands[a-z ]*:\n(.*?)\n\n", &help) {
        for name in matches(r"(?m)^  (\S+)", &listing).iter().filter(|name| *name != "help") {
            describe(user, &[command, &[name]].concat(), page);
        }
    }
}

#[test]
fn the_flag_reference_is_the_help() {
    let mut page = String::from(
        "# Commands and flags\n\nTo read this in a terminal, run `provision help`, or `provision help COMMAND`.\n",
    );
    describe(&User::with(&[]), &[], &mut page);
    assert_eq!(page.lines().find(|line| line.chars().count() > 80), None);
    expect_file!["../docs/commands.md"].assert_eq(&page);
}

#[test]
fn help_is_a_command_unless_a_profile_is_named() {
    let user = User::with(&[]);
    assert_eq!(user.run(&["help"]), user.run(&["--help"]));
    assert_eq!(user.run(&["help", "token", "create"]), user.run(&["token", "create", "--help"]));
    assert!(user.run(&["config", "show", "-p", "saltify", "help"]).1.starts_with("help: profile saltify"));
}

#[test]
fn a_later_verb_captures_no_machine_of_its_name() {
    let user = User::with(&[("provision.toml", "master_python = '/nonexistent'\nssh.config = '/dev/null'")]);
    for verb in ["doctor", "history", "adopt", "rollback", "prune", "move", "rename", "power", "instances", "join-line"]
    {
        for start in [["-p", "saltify", verb], [verb, "-p", "saltify"]] {
            let (_, said) = user.run(&[&start[..], &["--host", "127.0.0.1:1"]].concat());
            assert!(said.contains(&format!("{verb}: failed at connect")), "{said}");
        }
    }
    assert_eq!(user.run(&["doctor", "web-1", "-p", "saltify"]).0, 2);
}

#[test]
fn a_name_may_have_a_user_and_a_port() {
    let (_, shown) = User::with(&[]).run(&["config", "show", "-p", "saltify", "admin@web-1:2200", "--json"]);
    let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
    assert_eq!(
        ["id", "host", "user", "port"].map(|key| shown[key].to_string()).join(" "),
        r#""web-1" "web-1" "admin" 2200"#
    );
}

#[test]
fn a_mistake_in_what_was_not_asked_for_is_a_warning() {
    let user = User::with(&[
        ("salt/cloud.profiles.d/a.conf", "unused: ["),
        ("roster", "win: {host: w, winrm: True}\nlinux: h"),
    ]);
    let (status, said) = user.run(&["config", "show", "--roster", "roster", "linux"]);
    assert_eq!((status, said.matches("; this run does not need that entry").count()), (0, 2), "{said}");
}

#[test]
fn a_retry_asks_for_what_the_last_run_did() {
    let settings = ("provision.toml", "master_python = '/nonexistent'\nssh.config = '/dev/null'");
    let user = User::with(&[settings, ("list", "a=127.0.0.1:1\nb=127.0.0.1:2")]);
    let run = |flags: &str| user.run(&Vec::from_iter(["--hosts", "list"].into_iter().chain(flags.split(' '))));
    assert_eq!(run("a --apply").0, 1);
    assert!(run("--retry-failed").1.contains("a was to be given its states"));
    assert!(run("--retry-failed -d -y").1.contains("a was to be enrolled"));
    let (_, retried) = run("--retry-failed --apply");
    assert!(retried.contains("a: failed") && !retried.contains("b: failed"), "{retried}");
}

#[test]
fn the_manual_names_only_flags_that_exist() {
    let reference = fs::read_to_string(format!("{ROOT}/docs/commands.md")).unwrap();
    let known = matches(r"\s(--?[a-zA-Z][a-z-]*)", &reference);
    let mut checked = 0;
    for (path, text) in pages() {
        for line in matches(r"(?m)(?:^|[`$] ?|sudo )provision ([^`#|\n]+)", &text) {
            for flag in matches(r"(?:^| )(--?[a-zA-Z][a-z-]*)", &line) {
                assert!(known.contains(&flag), "{}: provision {line}", path.display());
                checked += 1;
            }
        }
    }
    assert!(checked > 50);
}

#[test]
fn each_settings_example_in_the_manual_resolves() {
    let ocean = fs::read_to_string(format!("{ROOT}/providers/ocean.toml")).unwrap();
    let examples = Vec::from_iter(pages().flat_map(|(_, text)| matches(r"(?s)```toml\n(.*?)```", &text)));
    assert!(examples.len() >= 5);
    for example in &examples {
        // Each starts with the name of its file. It may build on the provider `ocean` and the profile `web`.
        let mut files = vec![("providers/ocean.toml", &*ocean), ("profiles/web.toml", "web.provider = 'saltify'")];
        files.extend(files_of(example));
        let selection = match *files.last().unwrap() {
            (name, _) if !name.contains('/') => vec!["-m", name],
            (name, _) => vec!["-p", Path::new(name).file_stem().unwrap().to_str().unwrap(), "web-1"],
        };
        let (status, said) = User::with(&files).run(&[&["config", "show"], &selection[..]].concat());
        assert_eq!(status, 0, "{example}\n{said}");
    }
}

fn files_of(example: &str) -> impl Iterator<Item = (&str, &str)> {
    let named = example.strip_prefix("# ").unwrap_or_else(|| panic!("no file is named in {example}"));
    named.split("\n# ").map(|part| part.split_once('\n').unwrap())
}

#[test]
fn each_link_leads_to_a_page_and_the_readme_lists_all() {
    let readme = fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    for (path, text) in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        let place = path.strip_prefix(ROOT).unwrap().to_str().unwrap();
        assert!(place == "README.md" || readme.contains(&format!("({place})")), "{place} is not listed");
        for link in matches(r"\]\(([^):]+)\)", &text) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = fs::read_to_string(path.with_file_name(if file.is_empty() { name } else { file }));
            let titles = matches(r"(?m)^#+ (.*)", &target.unwrap_or_else(|_| panic!("{name}: {link}")));
            let slug = |title: &String| title.to_lowercase().replace(' ', "-").replace(['\'', '`', ',', ':'], "");
            assert!(anchor.is_empty() || titles.iter().any(|title| slug(title) == anchor), "{name}: {link}");
        }
    }
}

#[test]
fn mistakes_are_explained() {
    let user = User::with(&[
        (
            "provision.toml",
            "agent.mirror = 'http://127.0.0.1:1'\nmaster_python = '/nonexistent'\nssh.config = '/dev/null'",
        ),
        (
            "profiles/a.toml",
            "[web]\nprovider = 'saltify'\nid_pattern = 'web-[0-9]+'\n\n[slip]\nprovider = 'saltify'\nssh.usr = 'a'",
        ),
        ("fleet.map", "web:\n  - web-1\n - web-2\n"),
        ("list", "web-1\n"),
        ("circle.map", "web:\n  - web-1: {requires: [web-2]}\n  - web-2: {requires: [web-1]}\n"),
    ]);
    let timing = Regex::new(r"(?m)^\[ *[0-9.]+s\] .*\n").unwrap();
    let mut transcript = String::new();
    for line in include_str!("snapshots/mistakes.txt").lines().filter_map(|line| line.strip_prefix("$ provision ")) {
        let (status, said) = user.run(&Vec::from_iter(line.split(' ')));
        writeln!(transcript, "$ provision {line}\n{}(exit {status})\n", timing.replace_all(&said, "")).unwrap();
    }
    assert!(transcript.matches("(exit").count() > 20);
    expect_file!["snapshots/mistakes.txt"].assert_eq(&transcript);
}
