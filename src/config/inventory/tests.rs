use proptest::prelude::*;

use crate::config::Plan;
use crate::config::testing::{Folder, complaint_of};

/// Each id, with its address if it has one.
fn places(plans: Vec<Plan>) -> String {
    let place =
        |plan: &Plan| format!("{}{}", plan.id, plan.host.as_ref().map_or(String::new(), |host| format!("={host}")));
    Vec::from_iter(plans.iter().map(place)).join(" ")
}

fn read(file: &str, text: &str) -> String {
    places(Folder::with(&[(file, text)]).listed(file, &[]).unwrap())
}

#[test]
fn every_roster_option_is_in_the_manual() {
    let manual = include_str!("../../../docs/salt-cloud.md");
    for (option, _) in super::roster::RULES {
        assert!(manual.contains(&format!("`{option}`")), "{option} is missing");
    }
}

#[test]
fn every_shape_is_read() {
    for (file, text, expected) in [
        ("map", "saltify: a", "a"),
        ("map", "saltify: a, b", "a b"),
        ("map", "saltify: [007, no, 1.10]", "007 no 1.10"),
        ("map", "saltify:\n- a:\n- b: {ssh_host: h}\n- master: {ssh_host: m}\n- minion", "a b=h master=m minion"),
        ("map", "digitalocean:\nsaltify:\n  a:\n  master: {ssh_host: m}\n  minion: {requires: a}", "a master=m minion"),
        ("map", "digitalocean:\n- master: {size: s, make_master: True}\n- monitoring: {ipv6: on}", "master monitoring"),
        ("map", "saltify:\n  a:\n  gateway: {ssh_host: g}\n  backups:", "a gateway=g backups"),
        ("map", "#!yaml\nsaltify: {a: {password: '{{'}}", "a"),
        ("map.toml", "format = 1\nsaltify = ['a', { b = { host = 'h' } }]", "a b=h"),
        ("map.toml", "[saltify.'a.lan']\n[saltify.b]\nrequires = ['a.lan']", "a.lan b"),
        ("map", "saltify: [one, two, two]", "one two"),
        ("map", "saltify:\n- one: {name: shop-7, ssh_host: h}\n- b: {name: c, requires: one}", "shop-7=h c"),
        ("map", "# old\rsaltify:\r{% for n in 'ab' %}\r- {{ n }}\r{% endfor %}\r", "a b"),
        ("map.toml", "# old\rsaltify = ['a']\r", "a"),
        ("hosts", "# old\ra\rb # c\rhost\r", "a b host"),
        ("hosts", "host=host\nb", "host b"),
        ("roster", "#!jinja|yaml|gpg\none: {host: {{ 'h' }}}", "one=h"),
        ("roster", "#!yaml | gpg\none: h", "one=h"),
        ("roster", "a: h\n007: {host: g}\nc: {user: jo}", "a=h 007=g c"),
        ("roster", "common: &c {user: jo}\na: &a {<<: *c, host: h}\nb: {<<: *a, host: g}", "a=h b=g"),
        ("hosts", "\u{feff}a # x\r\n\r\n jo@b:2200 \r\nc = 10.0.0.1\na", "a b=jo@b:2200 c=10.0.0.1"),
    ] {
        assert_eq!(read(file, text), expected, "{text}");
    }
}

#[test]
fn jinja_works_as_people_write_it() {
    for (template, expected) in [
        ("{% for n in range(1, 5) if n % 2 %}- w{{ '%02d' % n }}\n{% endfor %}", "w01 w03"),
        ("- {{ '%s-%d' % ('é'|length, -7 % 3) ~ 'x' }}", "1-2x"),
        ("- {{ ('a%s' % 'b%s') % 'c'|upper }}\n- {{ '%(a)s' % {'a': 'z'} }}", "abC z"),
        (
            "{% set l = [] %}{% for n in 'ab' %}{% do l.append({'n': n}) %}{% endfor %}{% for x in l %}- {{ x.n }}\n{% endfor %}",
            "a b",
        ),
        ("{% for k, v in {'b': 1, 'a': 2}.items() %}- {{ '{}{}'.format(k, v) }}\n{% endfor %}", "b1 a2"),
        ("{% set l = ['a'] %}{% do l.append(l|length) %}  {{ l|json }}", "a 1"),
    ] {
        assert_eq!(read("map", &format!("saltify:\n{template}")), expected, "{template}");
    }
}

#[test]
fn includes_and_imports_start_beside_the_map() {
    let folder = Folder::with(&[
        ("maps/all", "{% from 'vars' import name %}include: [more/*.map, x.toml]\nsaltify: [{{ name }}]"),
        ("maps/vars", "{% set name = 'w%d' % 1 %}"),
        ("maps/more/b.map", "saltify: b"),
        ("maps/x.toml", "saltify = ['c']"),
    ]);
    assert_eq!(places(folder.listed("maps/all", &[]).unwrap()), "b c w1");
    assert_eq!(places(folder.listed("maps/all", &["c"]).unwrap()), "c");
    assert!(complaint_of(folder.listed("maps/all", &["w2"])).contains("has no machine \"w2\""));
}

#[test]
fn a_mistake_names_file_line_and_cause_and_no_host_is_guessed() {
    for (file, text, expected) in [
        ("map", "saltify:\n  - a:\n    ssh_host: h", "map:3: this reads as a machine"),
        ("map", "saltify:\n  - a:\n    password: hunter2", "map:3: this reads as a machine"),
        ("map", "saltify:\n  - a:\n    minion:\n      master: m", "map:3: this reads as a machine"),
        ("map", "saltify:\n  a:\n    ssh_host: h\n  grains: {role: x}", "map:4: this reads as a machine"),
        ("map", "digitalocean:\n  - a:\n    apply: true", "map:3: this reads as a machine"),
        ("map", "digitalocean:\n  - a:\n    ipv6: True", "map:3: this reads as a machine"),
        ("map", "saltify:\n  a:\n  minion: {grains: {x: y}}", "map:3: this reads as a machine"),
        ("map", "saltify:\n  a:\n    tty:\n      ssh_host: h", "map:4: `ssh_host` is indented under `tty`"),
        ("roster", "a:\n  grains:\n    x: y\n    host: h", "roster:4: `host` is indented too far"),
        ("map", "saltify:\n  - a\npassword: hunter2", "map:3: this reads as a machine"),
        ("map", "saltify:\n  - a\n    password:hunter2", "map:2: this is not a minion id"),
        ("map", "saltify:\n  a:\n    b:\n      ssh_host: h", "map:3: this machine is indented as an option"),
        ("map", "saltify:\na:\n  ssh_host: h", "map:3: this reads as a machine"),
        ("map", "saltify:\n  a:\nb:", "map:3: this could be a machine"),
        ("map", "saltify:\n- a\n- a: {ssh_host: h}", "map:3: a is already listed at"),
        ("map", "saltify: a\ndigitalocean: a", "map:2: a is already listed at"),
        ("hosts", "# mine\nHostname\na", "hosts:2: this looks like the heading"),
        ("roster", "a: {host: h, port: x}", "roster:1: `port` must be"),
        ("roster", "a: {host: h, sudo: 'false'}", "roster:1: `sudo` must be true or false"),
        ("roster", "a: {host: h, minion_opts: {open_mode: true}}", "`minion_opts.open_mode` can't be set"),
        ("map", "saltfy:\n- a", "map:2: there is no profile `saltfy`"),
        ("map", "- a", "map:1: the file must hold"),
        ("map", "saltify: a\n---\nsaltify: b", "map:3: a second YAML document"),
        ("map", "# nothing", "lists no machine"),
        ("map", "include: gone", "map:1: `include` names a file that does not exist"),
        ("map", "include: map", "goes in a circle"),
        ("map", "saltify:\n- a: {requires: b}", "map:2: a requires b, which is not in the map"),
        ("map", "saltify:\n- a: {requires: b}\n- b: {requires: a}", "goes in a circle"),
        ("map", "#!py\n", "these renderers need Salt"),
        (
            "map",
            "saltify:\n{% for n in range(50) %}\n- a{{ n }}\n{% endfor %}\n- b: {ssh_port: x}",
            "map:5: `ssh_port`",
        ),
        ("map", "saltify:\n- a:\n    password: {{ hunter2 }}", "map:3: the template fails: undefined value"),
        ("map", "saltify:\n- a:\n    password: {% hunter2", "map:3: the template fails: syntax error"),
        ("map", "saltify: {{ '%(é)s' % {'é': 1} }}", "map:1: the template fails"),
        ("map", "saltify: {{ '{0[é]}'.format({'é': 1}) }}", "map:1: the template fails"),
        ("map", "saltify: {{ salt['pillar.get']('x') }}", "`salt`"),
        ("roster", "a:\nhost: h", "roster:2: this must be a machine"),
        ("roster", "a:\n  host: h\npasswd: hunter2", "roster:3: this must be a machine"),
        ("roster", "a:\n  hostname: h", "did you mean `host`?"),
        ("roster", "a:\n  host: h\n  b:\n    host: g", "roster:3: this machine is indented"),
        ("hosts", "a\n10.0.0.1 b", "hosts:2: this is not one machine"),
        ("hosts", "jo:hunter2@a", "hosts:1: this is not one machine"),
    ] {
        let said = complaint_of(Folder::with(&[(file, text)]).listed(file, &[]));
        assert!(said.contains(expected) && !said.contains("hunter2"), "{text}: {said}");
    }
}

#[test]
fn a_mistake_in_one_entry_stops_only_those_who_ask_for_it() {
    for (file, text) in [
        ("roster", "bad: {host: g, winrm: True}\ngood: h"),
        ("roster", "bad:\ngood: h"),
        ("map", "saltify:\n- bad: {requires: gone}\n- good: {ssh_host: h}"),
        ("map", "saltify:\n- bad: {requires: bad}\n- good: {ssh_host: h, requires: bad}"),
        ("map", "saltify:\n- bad: {name: a/b}\n- good: {ssh_host: h, requires: bad}"),
        ("hosts", "bad=a b\ngood=h"),
    ] {
        let folder = Folder::with(&[(file, text)]);
        assert_eq!(places(folder.listed(file, &["good"]).unwrap()), "good=h", "{text}");
        for names in [&["bad"][..], &["good", "bad"], &[]] {
            assert!(complaint_of(folder.listed(file, names)).contains(&format!("{file}:")), "{text}");
        }
    }
    let slipped = Folder::with(&[("roster", "good:\n  host: h\nuser: jo\nother: g")]);
    assert!(complaint_of(slipped.listed("roster", &["good"])).contains("roster:3"));
}

#[test]
fn a_renamed_machine_is_picked_by_either_name() {
    let folder = Folder::with(&[("map", "saltify:\n- one: {name: shop-7}\n- two")]);
    assert_eq!(["one", "shop-7"].map(|name| places(folder.listed("map", &[name]).unwrap())), ["shop-7"; 2]);
}

#[test]
fn limits_hold() {
    for (text, expected) in [
        ("{{ 'x' * 20000000 }}".to_owned(), "16 MiB"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".into(), "10,000,000 steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(), "the template fails"),
        ("{% set l = [1] %}{% for n in range(99) %}{% do l.append(l) %}{% endfor %}{{ l }}".into(), "10,000,000 steps"),
        (format!("{{{{ 1{} }}}}", "+1".repeat(100_000)), "map:1: this expression is over the limit of 200"),
        (format!("{{{{ f{} }}}}", "(1, 2)".repeat(100_000)), "over the limit of 200"),
        (format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(100_000)), "over the limit of 200"),
        (format!("saltify: {{{{ [{}1{}]|length / 0 }}}}", "1, ".repeat(9999), "+1".repeat(90)), "the template fails"),
        (format!("saltify:\n{}", String::from_iter((0..=100_000).map(|n| format!("- a{n}\n")))), "100,000 machines"),
    ] {
        let said = complaint_of(Folder::with(&[("map", &text)]).listed("map", &[]));
        assert!(said.contains(expected), "{expected}: {said}");
    }
}

#[test]
fn a_roster_lies_over_the_masters_defaults_and_takes_globs() {
    let folder = Folder::with(&[
        ("master", "ssh_port: 2200"),
        ("master.d/ssh.conf", "roster_defaults: {user: jo, priv: /k}"),
        ("roster", "web1: h\nweb2: {host: g, user: al, ssh_options: ['ProxyCommand=\"nc %h %p\"']}\ndb: f"),
    ]);
    let [one, two] = <[Plan; 2]>::try_from(folder.listed("roster", &["web*"]).unwrap()).unwrap().map(|plan| plan.ssh);
    assert_eq!((one.user.unwrap(), one.port, one.keys), ("jo".into(), Some(2200), vec!["/k".into()]));
    assert_eq!((two.user.unwrap(), two.options), ("al".into(), vec!["ProxyCommand=nc %h %p".into()]));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn a_slip_of_indentation_gives_the_same_hosts_or_an_error(line in 0..8usize, indent in 0..9usize) {
        for (file, text) in [
            ("map", "saltify:\n  - a:\n      ssh_host: h\n      ssh_port: 22\n  - b:\n      ssh_username: jo\n      ssh_host: g\n  - c"),
            ("map", "saltify:\n  a:\n    ssh_host: h\n  b:\n    grains:\n      x: y\n    ssh_host: g\n  c:"),
            ("roster", "a:\n  host: h\n  user: jo\nb:\n  user: jo\n  host: g\nc:\n  host: f"),
        ] {
            let slip = |(at, text): (usize, &str)| if at == line { format!("{:indent$}{}\n", "", text.trim()) } else { format!("{text}\n") };
            let slipped = String::from_iter(text.lines().enumerate().map(slip));
            if let Ok(plans) = Folder::with(&[(file, &slipped)]).listed(file, &[]) {
                prop_assert_eq!(places(plans), read(file, text), "{}", slipped);
            }
        }
    }
}
