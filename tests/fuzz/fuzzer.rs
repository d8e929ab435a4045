//! One libFuzzer program for all targets: FUZZ_TARGET chooses. Without it, it writes each target's sample.

#![no_main]

use std::sync::LazyLock;

use provision::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("FUZZ_TARGET") else {
        for target in TARGETS {
            std::fs::create_dir_all(target.name).unwrap();
            std::fs::write(format!("{}/sample", target.name), (target.sample)()).unwrap();
        }
        std::process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("a target of that name")
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| (TARGET.check)(input));
