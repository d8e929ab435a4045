//! Runs the tutorial, and the README's first steps, as they are written.

use regex::Regex;

use crate::kit::*;

/// Each `sh` block must succeed, or else be followed by an error; and must print the lines of a `text` block after it.
fn follow(page: &str, names: &[&str]) {
    let (master, hosts) = (Master::signing(VERSION, &[]), Vec::from_iter(names.iter().map(|_| Host::bare())));
    let admin = Admin::of(&master);
    let addresses = names.iter().zip(&hosts).map(|(name, host)| format!("{} {name}\n", host.address));
    admin.write("hosts", &String::from_iter(addresses));
    let surroundings = format!(
        "mount --bind hosts /etc/hosts; mount --bind {} /srv; PATH=${{PROVISION%/*}}:$PATH; exec 2>&1",
        master.path("srv")
    );
    let blocks = Regex::new(r"(?s)```sh\n(.*?)```(?:\s*```text\n(.*?)```)?").unwrap();
    let without_numbers =
        |text: &str| Regex::new(r"\b[0-9]+(\.[0-9]+)+\b|[0-9_]{20,}").unwrap().replace_all(text, "N").into_owned();
    for block in blocks.captures_iter(page) {
        let shown = block.get(2).map_or("", |text| text.as_str());
        let ran =
            Ran::of(admin.program("unshare").args(["--mount", "sh", "-ec", &format!("{surroundings}\n{}", &block[1])]));
        let ran = ran.exits(if shown.contains("error:") { 4 } else { 0 });
        let printed =
            Vec::from_iter(ran.stdout.lines().map(|line| without_numbers(line).split_whitespace().collect::<String>()));
        for line in shown.lines().filter(|line| !line.trim().is_empty()) {
            assert!(printed.contains(&without_numbers(line).split_whitespace().collect()), "no {line:?} in {ran}");
        }
    }
    assert!(blocks.captures_iter(page).count() >= 3);
}

#[test]
#[ignore = "needs the lab"]
fn the_tutorial_is_true() {
    follow(&read(repository("docs/tutorial.md")), &["web-1", "db-1"]);
}

#[test]
#[ignore = "needs the lab"]
fn the_readme_leads_from_bare_hosts_to_a_retry() {
    let readme = read(repository("README.md"));
    follow(readme.split("\n## ").find(|section| section.starts_with("First steps")).unwrap(), &["web-1", "db-1"]);
}
