//! Tests against real clouds, which run only when they are asked for by name. See docs/clouds.md.

use crate::kit::output;

fn lives(driver: &str) {
    let profile = std::env::var("PROVISION_LIVE_PROFILE").expect("PROVISION_LIVE_PROFILE names one of your profiles");
    let (state, name) = (tempfile::tempdir().unwrap().keep(), format!("provision-live-{}", std::process::id()));
    let provision = |words: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_provision"));
        output(command.args(words).args([&name, "--json", "--state"]).arg(&state))
    };
    assert!(
        provision(&["config", "show", "-p", &profile]).contains(&format!("\"{driver}\"")),
        "it is not a profile of {driver}"
    );
    println!("if this fails, `provision -d {name} --state {}` cleans up", state.display());
    for (words, outcome) in [
        (&["-p", &profile][..], "enrolled"),
        (&["power", "reboot"], "updated"),
        (&["power", "stop"], "updated"),
        (&["power", "start"], "updated"),
        (&["-d", "-y"], "destroyed"),
    ] {
        assert!(provision(words).contains(&format!("\"{outcome}\"")), "{words:?}");
    }
}

macro_rules! live {
    ($($driver:ident),*) => {$(
        #[test]
        #[ignore = "creates a real machine, which may cost money: see docs/clouds.md"]
        fn $driver() {
            lives(stringify!($driver));
        }
    )*};
}
live!(ec2, hetzner, proxmox, libvirt);
