//! Getting the agent, from a local server that has the official layout.

use std::sync::LazyLock;

use crate::kit::*;

const FOLDER: &str = "artifactory/saltproject-generic/onedir";
const FILE: &str = "3007.16/salt-3007.16-onedir-linux-x86_64.tar.xz";

/// The agent as Salt publishes it: xz, with no bytecode.
static PUBLISHED: LazyLock<String> = LazyLock::new(|| cached("published/agent.tar.xz").display().to_string());

struct Mirror {
    server: Server,
    file: String,
    sha256: String,
}

impl Mirror {
    fn new(admin: &Admin) -> Self {
        let file = admin.write(&format!("www/{FOLDER}/{FILE}"), "");
        sh(&format!("cp {} {file}; sha256sum {file} >{file}.sha256", *PUBLISHED));
        Self { server: Server::of_folder(admin.path("www")), sha256: read(format!("{file}.sha256"))[..64].into(), file }
    }

    fn flag(&self) -> String {
        format!("--set agent.mirror=http://127.0.0.1:{}/{FOLDER}", self.server.port)
    }
}

/// A tarball that has all that provision looks at, with a Python that is only its first bytes.
fn hollow_agent(admin: &Admin, version: &str, elf_machine: &str) -> String {
    let name = unique("hollow");
    admin.sh(&format!(
        r"mkdir -p {name}/salt/bin {name}/salt/lib/python3.10/site-packages/salt; cd {name}/salt
        echo {version} >lib/python3.10/site-packages/salt/_version.txt
        printf '\177ELF..............\{elf_machine}\0' >bin/python3
        touch salt-minion salt-call; chmod +x bin/python3 salt-minion salt-call; tar -czf ../../{name}.tgz -C .. salt"
    ));
    format!("{name}.tgz")
}

#[test]
#[ignore = "needs the lab"]
fn it_is_downloaded_once_and_then_needs_no_server() {
    let scene = Scene::bare();
    let (admin, mirror) = (scene.admin.with_empty_cache(), Mirror::new(&scene.admin));
    scene.unharmed_by(|| {
        drop(
            admin.run(&scene.enrolment("")).fails(75, "download_unavailable").says("agent.mirror").says("--agent FILE"),
        )
    });
    admin.run(&scene.enrolment(&mirror.flag())).is("enrolled").says("downloading");
    assert_eq!(scene.host.sh("cat /opt/saltstack/salt/.provision-agent"), mirror.sha256);
    // A minion loads some 750 modules. Those that were sent compiled are as old as their source.
    let compiled_there = scene.host.sh("find /opt/saltstack -name '*.pyc' -newer /opt/saltstack/salt/.provision-agent");
    assert!(compiled_there.lines().count() < 15, "{compiled_there}");
    let compared = scene.host.path("/opt/saltstack");
    assert_eq!(
        sh(&format!("tar --compare --file {} --directory {compared} | grep -v 'Mode differs' || :", *PUBLISHED)),
        ""
    );

    drop(mirror);
    let second = Host::bare();
    admin.run(&format!("-p saltify {} --accept-new-host-key", second.name)).is("enrolled");
    assert_eq!(admin.run("agent list").report()["version"], VERSION);
    assert_eq!(admin.run("agent prune").exits(0).stdout, "");
    admin.run("agent prune --all").exits(0).says(VERSION);
    assert_eq!(admin.run("agent list").stdout, "");
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_pulls_it_from_the_mirror_and_checks_it() {
    let scene = Scene::bare();
    let (admin, mirror) = (scene.admin.with_empty_cache(), Mirror::new(&scene.admin));
    admin.run(&format!("agent fetch {VERSION} {}", mirror.flag())).exits(0);
    let (relay, file) = (Proxy::on(GATEWAY, mirror.server.port), &mirror.file);
    let pull = |url: &str| {
        admin
            .run(&scene.enrolment(&format!("-v --set agent.transfer=pull --set agent.mirror={url}")))
            .never_says("MARKER")
    };
    let url = format!("{}/{FOLDER}?a=MARKER\\[$(x)", relay.url.replace("//", "//user:MARKER@"));

    scene.host.sh("mv /usr/bin/curl /usr/bin/curl.real");
    scene.unharmed_by(|| drop(pull(&url).fails(1, "unsupported_machine").says("no `curl`")));
    scene.host.sh(
        r#"printf '#!/bin/sh\necho "$*" >>/var/log/curl; exec curl.real "$@"' >/usr/bin/curl; chmod +x /usr/bin/curl"#,
    );
    scene.unharmed_by(|| {
        pull(&relay.url).fails(1, "agent").says("the machine can't download").says("404");
        pull(&format!("http://{GATEWAY}:1")).fails(75, "download_unavailable");
        let plain = format!("--set agent.transfer=pull --dry-run --agent {}", hollow_agent(&admin, VERSION, "76"));
        admin.run(&scene.enrolment(&plain)).fails(2, "settings").says("can be pulled");
        sh(&format!("echo >>{file}"));
        pull(&url).fails(3, "bad_digest").never_says("preflight");
    });
    sh(&format!("truncate -s -1 {file}"));
    pull(&url).is("enrolled").never_says("uploaded");
    assert_eq!(
        scene.host.sh("cat /opt/saltstack/salt/.provision-agent; ls /opt/saltstack"),
        format!("{}\nsalt", mirror.sha256)
    );
    assert!(!scene.host.sh("cat /var/log/curl").contains("MARKER"));
}

#[test]
#[ignore = "needs the lab"]
fn nothing_unverified_stays_in_the_cache() {
    let admin = Admin::without_master().with_empty_cache();
    let mirror = Mirror::new(&admin);
    let Mirror { file, sha256, .. } = &mirror;
    let fetch = |flags: &str| admin.run(&format!("agent fetch {VERSION} {} {flags}", mirror.flag()));
    let resum = format!("sha256sum {file} >{file}.sha256");
    for (damage, status, code) in [
        (format!("echo '<html>Moved</html>' >{file}"), 3, "bad_digest"),
        (format!("head -c 2000000 {} >{file}", *PUBLISHED), 3, "bad_digest"),
        (resum.clone(), 1, "agent"),
        (format!("echo '<html>Moved</html>' >{file}; {resum}"), 1, "agent"),
        (format!("cp {} {file}; rm {file}.sha256", *PUBLISHED), 3, "bad_digest"),
    ] {
        sh(&damage);
        fetch("").fails(status, code);
        assert_eq!(admin.sh("ls -A cache/agents"), "");
    }
    fetch(&format!("--set agent.sha256=a{}", "0".repeat(63))).fails(3, "bad_digest");
    fetch(&format!("--set agent.sha256=\"{sha256}\"")).exits(0);
}

#[test]
#[ignore = "needs the lab"]
fn an_agent_is_removed_by_its_version_or_digest_and_a_full_disk_is_called_that() {
    let admin = Admin::without_master().with_empty_cache();
    let add = |version| admin.run(&format!("agent add {}", hollow_agent(&admin, version, "76"))).exits(0).report();
    let [_, second, _] = VERSIONS.map(add);
    let names = format!("{} {}", VERSIONS[0], &second["sha256"].as_str().unwrap()[..12]);
    assert_eq!(admin.run(&format!("agent remove {names}")).exits(0).reports().len(), 2);
    admin.run(&format!("agent remove {names}")).exits(0).says("nothing to remove");
    assert_eq!(Vec::from_iter(admin.run("agent list").reports().iter().map(|it| it["version"].clone())), [VERSIONS[2]]);

    let (small, agent) =
        ("mkdir small; mount -t tmpfs -o size=1m tmpfs small", cached(&format!("salt-{VERSION}/agent.tar")));
    let line = format!("{small}; $PROVISION agent add {} --cache small", agent.display());
    Ran::of(admin.program("unshare").args(["--mount", "sh", "-ec", &line]))
        .exits(1)
        .says("the disk is full")
        .says("free some space");
}

#[test]
#[ignore = "needs the lab"]
fn the_checksum_may_come_from_artifactory_and_all_of_it_through_a_proxy() {
    let admin = Admin::without_master().with_empty_cache();
    let mirror = Mirror::new(&admin);
    sh(&format!("rm {}.sha256", mirror.file));
    let about = format!(r#"{{"checksums": {{"sha256": "{}"}}}}"#, mirror.sha256);
    admin.write(&format!("www/{}/{FILE}", FOLDER.replace("artifactory/", "artifactory/api/storage/")), &about);
    let proxy = Proxy::to(mirror.server.port);
    let (admin, fetch) = (
        admin.with("HTTP_PROXY", &proxy.url),
        format!("agent fetch {VERSION} --set agent.mirror=http://127.0.0.2:1/{FOLDER}"),
    );
    admin.with("NO_PROXY", "127.0.0.2").run(&fetch).fails(75, "download_unavailable");
    assert_eq!(proxy.connections(), 0);
    admin.run(&fetch).exits(0).says(&mirror.sha256);
}

#[test]
#[ignore = "needs the lab"]
fn the_masters_own_onedir_serves_an_air_gapped_site() {
    let scene = Scene::bare();
    let admin = scene.admin.with_empty_cache();
    admin.run(&format!("agent add {}", scene.master.path("salt"))).exits(0).says(VERSION);
    admin.run(&scene.enrolment("")).is("enrolled");
}

#[test]
#[ignore = "needs the lab"]
fn an_agent_newer_than_the_master_gets_a_warning() {
    let scene = Scene::bare();
    scene.enrol("--dry-run --agent 3008.4").is("planned").says("newer than the master");
    scene.enrol("--dry-run").is("planned").never_says("newer than the master");
}

#[test]
#[ignore = "needs the lab"]
fn the_machine_checks_what_arrives() {
    let scene = Scene::bare();
    let (admin, agent) = (scene.admin.with_empty_cache(), hollow_agent(&scene.admin, VERSION, "76"));
    let enrolment = scene.enrolment(&format!("--agent {agent}"));
    let zstd = cached("layer-extras/usr/bin/zstd").display().to_string();
    for (change, payload) in [
        ("! command -v zstd", "agent.tar.zst"),
        ("rm /usr/bin/dpkg-deb", "agent.tar.gz"),
        ("rm /usr/bin/gzip", "agent.tar"),
        ("mv /root/zstd /usr/bin/", "agent.tar.zst"),
    ] {
        std::fs::copy(&zstd, scene.host.path("/root/zstd")).unwrap();
        scene.host.sh(change);
        scene.unharmed_by(|| {
            admin.run(&enrolment).fails(1, "agent_wont_run").never_says("configure");
            admin.sh(&format!("printf x | dd of=$(echo cache/agents/*/{payload}) bs=1 seek=5 conv=notrunc"));
            admin.run(&enrolment).fails(3, "bad_digest");
        });
        admin.run("agent prune --all").exits(0);
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_machines_architecture_chooses_the_agent() {
    let scene = Scene::bare();
    let admin = scene.admin.with_empty_cache();
    let [x86, arm] = ["76", "267"].map(|machine| hollow_agent(&admin, VERSION, machine));
    let pose_as = |arch| {
        scene.host.sh(&format!("printf '#!/bin/sh\\n[ $1 = -m ] && echo {arch} || /bin/uname $1' >/usr/local/bin/uname; chmod +x /usr/local/bin/uname"))
    };
    pose_as("aarch64");
    admin.run(&scene.enrolment(&format!("--agent {x86}"))).fails(1, "unsupported_machine").says("the machine is arm64");
    admin.run(&scene.enrolment("")).says("onedir-linux-arm64.tar.xz");
    admin.run(&format!("agent add {arm}")).says("arm64");
    admin.run(&scene.enrolment("")).fails(1, "agent_wont_run");
    pose_as("armv7l");
    admin.run(&scene.enrolment("")).fails(1, "unsupported_machine").says("armv7l").never_says("push");
}

#[test]
#[ignore = "needs the lab"]
fn with_no_python_of_its_version_here_the_agent_compiles_for_itself_and_an_upgrade_reuses_it() {
    let scene = Scene::bare();
    let (admin, host) = (scene.admin.with_empty_cache().with("PATH", SYSTEM_PATH), &scene.host);
    admin.set(&format!("master_python = \"{}\"", scene.master.path("salt/bin/python3")));
    assert!(!admin.sh("python3 -V").contains(" 3.10."));
    let tree = cached(&format!("salt-{VERSION}")).display().to_string();
    admin.sh(&format!(
        "tar -cf one.tar -C {tree} --exclude __pycache__ --mtime @86400 --owner 0 --group 0 salt
        tar -cf two.tar -C {tree} --exclude __pycache__ --mtime @172800 --owner 0 --group 0 --transform s/apache.py$/renamed.py/ salt"
    ));
    let installs = |tar: &str| {
        let ran = admin.run(&scene.enrolment(&format!("--agent {tar}"))).exits(0);
        let compiled_there = host.sh("find /opt/saltstack -name '*.pyc' -newer /opt/saltstack/salt/.provision-agent");
        // Of some 750. Python writes about ten of them differently each time, so a delta can't reuse those.
        assert!(compiled_there.lines().count() < 50, "{compiled_there}");
        let compare = format!("tar -df {tar} -C {} | grep -v 'Mode differs' || :", host.path("/opt/saltstack"));
        assert_eq!(admin.sh(&format!("exec 2>&1; {compare}")), "");
        let sizes = ran.stderr.lines().filter_map(|line| line.split_once(": uploaded ")?.1.split_once(' '));
        Vec::from_iter(
            sizes.map(|(size, unit)| size.parse::<f64>().unwrap() / if unit == "KiB" { 1024.0 } else { 1.0 }),
        )
    };
    let whole = installs("one.tar")[0];
    // The bytecode alone is a fifteenth.
    let sent = installs("two.tar");
    assert!(matches!(sent[..], [delta] if delta < whole / 40.0), "{sent:?} of {whole}");
    assert!(host.denies("ls /opt/saltstack/salt/lib/*/site-packages/salt/modules | grep -x apache.py"));
    host.sh("echo '# mine' >>/opt/saltstack/salt/lib/python3.10/this.py");
    assert!(matches!(installs("one.tar")[..], [_, again] if again == whole));
    admin.sh("rm -r one.tar two.tar cache");
}

#[test]
#[ignore = "needs the lab"]
fn the_agents_python_is_confined_here_and_gives_only_bytecode() {
    let admin = Admin::without_master();
    let secret = admin.write("secret", "");
    let report = format!(
        "ls {secret} /etc /proc
        (: </dev/tcp/{GATEWAY}/1) 2>&1 | grep -o 'Network is unreachable' | head -n 1"
    );
    for (as_user, name, reported) in [
        ("", "salt/report.pyc", "Network is unreachable"),
        ("setpriv --reuid 1234 --regid 1234 --clear-groups", "salt/report.pyc", "Network is unreachable"),
        ("", "salt/salt-minion", ""),
    ] {
        let agent = hollow_agent(&admin, VERSION, "76");
        let folder = agent.trim_end_matches(".tgz");
        admin.sh(&format!("mv {folder}/salt/bin/python3 {folder}/salt/bin/python3.10"));
        let python = format!(
            "#!/bin/bash\ncd /dev/shm; mkdir salt\n{{ {report}\n}} 2>&- >{name}
            for deed in 'touch /usr/mine' 'chroot / true'; do $deed 2>&- && echo $deed; done >>{name}; tar -c {name}"
        );
        admin.write_program(&format!("{folder}/salt/bin/python3"), &python);
        // Its library is for a Python that no machine has.
        let packed = admin.sh(&format!(
            "cd {folder}; mkdir salt/lib/python2.0; touch salt/lib/python2.0/os.py; tar -cf agent.tar salt
            cp $PROVISION provision; chown -R 1234 .
            {as_user} ./provision agent add agent.tar --tight --cache cache --state state --settings . >/dev/null
            {} -dc cache/agents/*/agent-tight.tar.zst | tar -xO --wildcards 'salt/*.pyc' salt/salt-minion 2>/dev/null || :
            rm provision",
            cached("layer-extras/usr/bin/zstd").display()
        ));
        assert_eq!(packed, reported, "{as_user} {name}");
    }
}
