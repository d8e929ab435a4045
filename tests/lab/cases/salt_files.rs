//! The same files go to real Salt's loaders and to `config show`.

use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::kit::*;

/// The file `list` is the map or roster. Each of the `renderers` is a Python.
#[track_caller]
fn agree_with(renderers: &[String], kind: &str, machines: usize, files: &[(&str, &str)]) {
    let admin = Admin::without_master();
    let folder = admin.path("salt");
    admin.write("salt/master", "");
    for (name, text) in files {
        admin.write(&format!("salt/{name}"), text);
    }
    admin.append("salt/master", &format!("\nroot_dir: {}\nfile_roots: {{base: [{folder}/roots]}}", admin.path("root")));
    let mut python = Command::new(python(VERSION));
    let theirs =
        output(python.arg(repository("tests/lab/bin/salt_reads.py")).args([&folder, kind, &format!("{folder}/list")]));
    for renderer in renderers {
        let line = format!("config show -c {folder} --{kind} {folder}/list --set master_python={renderer}");
        compare(&theirs, &admin.run(&line).exits(0).reports(), machines);
    }
}

fn python(version: &str) -> String {
    cached(&format!("salt-{version}/salt/bin/python3")).display().to_string()
}

/// With Salt's renderer, and without it.
#[track_caller]
fn agree(kind: &str, machines: usize, files: &[(&str, &str)]) {
    agree_with(&[python(VERSION), "/nonexistent".into()], kind, machines, files);
}

#[track_caller]
fn compare(theirs: &str, ours: &[Value], machines: usize) {
    assert_eq!((theirs.lines().count(), ours.len()), (machines, machines));
    for line in theirs.lines() {
        let theirs: Value = serde_json::from_str(line).unwrap();
        let mut ours = ours.iter().find(|ours| ours["id"] == theirs["id"]).unwrap().clone();
        ours["key"] = ours["settings"]["ssh.key"]["value"].clone();
        ours["provider"] = ours["provider"].as_str().unwrap().split(':').next().into();
        for (key, value) in theirs.as_object().unwrap() {
            match (key.as_str(), value) {
                ("grains", Value::Object(grains)) if grains.len() > 20 => {
                    grains.iter().for_each(|(name, value)| assert_eq!(&ours[key][name], value, "{name}"));
                }
                _ => assert_eq!(&ours[key], value, "{key} of {}", theirs["id"]),
            }
        }
    }
}

const PLAIN: [(&str, &str); 2] =
    [("cloud.providers", "site: {driver: saltify, minion: {master: m}}"), ("cloud.profiles", "p: {provider: site}")];

#[test]
#[ignore = "needs the lab"]
fn precedence_extends_and_include_are_salt_clouds() {
    // No machine uses `parent`: salt-cloud lets a provider's `minion` leak into the one that it extends.
    agree(
        "map",
        7,
        &[
            (
                "cloud",
                "ssh_username: main\nssh_port: 2001\nminion: {master: main, retry_dns: 5}\ngrains: {main: 1}\ninclude: extra/*.yml",
            ),
            ("cloud.conf.d/a.conf", "ssh_port: 2002"),
            ("extra/b.yml", "ssh_username: included"),
            (
                "cloud.providers",
                "site:\n  driver: saltify\n  ssh_keyfile: /keys/site\n  minion: {master: site}\n  grains: {site: 2}\nbare: {driver: saltify}",
            ),
            (
                "cloud.providers.d/more.conf",
                "\
                parent: {driver: saltify, ssh_port: 2006, minion: {master: parent}}\n\
                child:\n  - extends: parent:saltify\n    ssh_username: child\n    minion: {saltenv: dev}\n\
                mixed:\n  - driver: ec2\n    id: x\n  - driver: saltify\n    ssh_port: 2003\n",
            ),
            (
                "cloud.profiles",
                "\
                include: [more.profiles]\n\
                base: {provider: site, ssh_username: base, grains: {roles: [a], deep: {x: 1}}}\n\
                web: {extends: base, key_filename: /keys/web, grains: {roles: [b], deep: {y: 2}}}\n\
                replaced: {provider: site, ssh_port: 1, ssh_username: lost}\n",
            ),
            ("cloud.profiles.d/a.conf", "---\r\nreplaced:\r\n  provider: bare\r\n  grains: {list: [1, 2]}\r\n"),
            ("cloud.profiles.d/b.conf", "replaced: {ssh_port: 2004, grains: {list: [2, 3]}}\nkid: {provider: child}"),
            (
                "more.profiles",
                "other: {provider: mixed, ssh_host: x}\nlate: {provider: child, minion: {grains: {a: 1, b: 1}}, grains: {b: 2}}",
            ),
            (
                "list",
                "\
                web:\n  - w1\n  - w2:\n      ssh_host: 10.0.0.2\n      ssh_port: 2005\n      requires: [w1]\n      map_grains: {deep: {z: 3}}\n      minion: {master: [m1, m2]}\n\
                base:\n  b1: {provider: 'mixed:saltify'}\n\
                replaced: r1\nkid: [k1]\nlate:\n  - l1:\n  - l2: {minion: {grains: {a: 5}}}\n",
            ),
        ],
    );
}

#[test]
#[ignore = "needs the lab"]
fn jinja_in_a_map_is_salts() {
    agree(
        "map",
        5,
        &[
            PLAIN[0],
            PLAIN[1],
            (
                "list",
                r#"
{% set sites = {'ams': 3, 'fra': 2} %}
{%- set seen = [] %}
{% macro address(net, n) -%} 10.{{ net }}.0.{{ n + 10 }} {%- endmacro %}
p:
{% for site, count in sites.items() %}{% set net = loop.index %}
  {% for n in range(1, count + 1) %}{% set name = '%s-%02d' % (site, n) %}
  - {{ name }}:
      ssh_host: {{ address(net, n) }}
      {% if seen %}requires: {{ seen }}{% endif %}
      grains:
        even: {{ n % 2 == 0 }}
        nothing: {{ none }}
        half: {{ n / 2 }}
        site: {{ site.upper() }}{{ "%03d"|format(n) }}
        all: {{ sites }}
        {# a comment #}
        tags: {{ "a,b".split(",") | json }}
  {% do seen.append(name) %}
  {% endfor %}
{% endfor %}
"#,
            ),
        ],
    );
}

#[test]
#[ignore = "needs the lab"]
fn what_only_salt_can_render_is_rendered_by_it() {
    let jinja = r#"{% import_yaml 'sites.yaml' as sites %}{% from 'macros.jinja' import address %}
{% load_yaml as more %}a: [1, 2]{% endload %}{% do sites.update({'lon': 1}) %}
p:
{% for n in "one", "two" %}
  - {{ n }}
{% endfor %}
  - n{{ "7".zfill(3) }}:
      ssh_host: {{ address(7) }}
      grains: {sites: {{ sites | yaml }}, more: {{ more | json }}, hash: {{ 'a' | md5 }}, on_: {{ 'yes' | to_bool }}}
      minion: {master: {{ 'salt-x' | regex_replace('-x', '') }}, transport: {{ opts['transport'] }}}
"#;
    let roots = [
        ("roots/sites.yaml", "{ams: 3}"),
        ("roots/macros.jinja", "{% macro address(n) %}10.0.0.{{ n }}{% endmacro %}"),
    ];
    let every = VERSIONS.map(python);
    agree_with(&every, "map", 3, &[PLAIN[0], PLAIN[1], roots[0], roots[1], ("list", jinja)]);
    let py = "#!py\ndef run():\n    return {f'w{n}': {'host': f'10.0.0.{n}', 'port': 2200 + n} for n in range(3)}\n";
    agree_with(&every, "roster", 3, &[("list", py)]);
    agree("roster", 1, &[("list", "#!jinja|json\n{\"a\": {\"host\": \"{{ 'h' }}\"}}")]);
    agree("map", 2, &[PLAIN[0], PLAIN[1], ("list", "p: [{one: {name: shop-7}}, two, two]")]);
}

#[test]
#[ignore = "needs the lab"]
fn salts_renderer_has_functions_files_from_beside_the_map_and_our_limits() {
    let admin = Admin::of(&Master::shared());
    admin.write("vars.yaml", "{name: beside}");
    let show = |map: &str| admin.run(&format!("config show -m {}", admin.write("map", map)));
    show("{% import_yaml 'vars.yaml' as v %}saltify: [{{ v.name }}-{{ salt['test.echo']('x') }}-{{ grains.kernel }}]")
        .exits(0)
        .says(r#""id":"beside-x-Linux""#);
    admin.write("sub/a.inc", "{% import_yaml './b.yaml' as b %}ssh_host: {{ b.host }}");
    admin.write("sub/b.yaml", "host: computed");
    show("saltify:\n  a:\n    {% include 'sub/' ~ 'a.inc' ignore missing %}").exits(0).says(r#""host":"computed""#);
    for (map, said) in [
        ("saltify: [{{ salt['no.such']() if salt is defined else 'other' }}]", "map:1: the template fails"),
        ("saltify:\n- a:\n    password: {{ hunter2 }}", "map:3: the template fails: undefined value"),
        ("saltify:\n- a:\n    password: {% hunter2 %}", "map:3: the template fails: syntax error"),
        ("saltify: {{ 'hunter2' | nosuch }}", "No filter named 'nosuch'"),
        ("saltify:\n{% for n in range(9) %}\n- a{{ n }}\n{% endfor %}\n- b: {ssh_port: x}", "map:5: `ssh_port`"),
        ("saltify:\n- a{{ '1'.zfill(2) }}:\n  password: hunter2", "map, as rendered:3: this reads as a machine"),
        ("#!nosuch|yaml\nsaltify: a", "lacks or forbids a renderer"),
        ("{{ 'x' * 20000000 }}", "16 MiB"),
        ("{% set n = 3000000000 %}{{ 'x' * n }}", "2 GiB"),
    ] {
        show(map).fails(2, "settings").says(said).never_says("hunter2");
    }
}

#[test]
#[ignore = "needs the lab"]
fn scalars_mean_what_they_mean_to_salt() {
    let known = "yes No ON off y n ~ null Null nULL 0644 -0644 089 00 0x1F 0b101 0o17 12:30 1:2:3.5 1_000 1e3 1.0e+3 .5 1. -.5 +1 3006.10 \
            2024-01-02 2024-01-02T03:04:05Z 10.0.0.1 00:11:22:33:44:55 '1' \"yes\" True tRUE 0_7";
    let (mut random, alphabet) = (StdRng::seed_from_u64(5), b"000011789__..::-+ex");
    let mut word = || {
        String::from_iter(
            (0..random.random_range(1..7)).map(|_| alphabet[random.random_range(0..alphabet.len())] as char),
        )
    };
    let crashes_salt = |word: &str| {
        word.trim_start_matches(['-', '+']).starts_with("0x_")
            || (word.ends_with('_') && word.trim_matches(['0', '_']).is_empty())
    };
    let is_scalar = |word: &String| word != "-" && !word.ends_with(':') && !crashes_salt(word);
    let mut words = std::collections::BTreeSet::from_iter((0..3000).map(|_| word()).filter(is_scalar));
    words.extend(known.split(' ').map(str::to_owned));
    let grains =
        String::from_iter(words.iter().map(|word| format!("        ? |-\n          is {word}\n        : {word}\n")));
    let more = "        merged: {<<: [&a {x: 1}, {y: 2}], x: 3}\n        alias: *a\n        tagged: !!str 007\n        folded: >\n          a\n          b\n";
    agree("map", 1, &[PLAIN[0], PLAIN[1], ("list", &format!("p:\n  - a:\n      grains:\n{grains}{more}"))]);
}

#[test]
#[ignore = "needs the lab"]
fn a_roster_is_salt_sshs() {
    agree(
        "roster",
        5,
        &[
            ("master", "ssh_port: 2200\nroster_defaults: {priv: /keys/all}"),
            (
                "list",
                "\
                short: 10.0.0.1\nfirst: &first\n  host: 10.0.0.2\n  user: jo\n  sudo: True\n\
                {% for n in range(3) %}\nweb{{ '%02d' % n }}:\n  <<: *first\n  host: 10.0.1.{{ n }}\n  {% if n %}port: 0{{ 2220 + n }}\n  priv: /keys/{{ n }}{% endif %}\n{% endfor %}",
            ),
        ],
    );
}

#[test]
#[ignore = "needs the lab"]
fn salt_clouds_flags_work_or_say_what_to_use() {
    let admin = Admin::without_master();
    PLAIN.iter().for_each(|(name, text)| drop(admin.write(&format!("no-salt/{name}"), text)));
    admin.run("--list-profiles site").exits(0).says(r#"{"profile":"p","provider":"site"}"#).never_says("digitalocean");
    assert!(
        admin
            .sh("$PROVISION --list-providers --out json -l debug")
            .starts_with(r#"{"provider":"site","driver":"saltify"}"#)
    );
    admin.run("--full-query").fails(1, "no_master");
    admin.run("-F").exits(2).says("use --full-query");
    admin.run("-p p a -L ams3").exits(2).says("--set region=");
    assert!(admin.sh("printf 'a\\nb=jo@c\\n' | $PROVISION config show --hosts - -p p").contains("# standard input:2"));
}
