//! An agent without the files that a machine can copy from the one that it has. `reuse.py` is the machine's half.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use serde_json::json;
use tar::{Archive, Builder, EntryType};

use super::archive::own_header;
use super::manifest;
use crate::model::Sha256Digest;

/// The start of a `.pyc` file. It holds its source's time, which changes with each release.
const BYTECODE_STAMP: usize = 16;

/// A tar of all of `tar` and `bytecode` that `base` can't supply, with the list of the rest and the script that copies those.
/// Files are matched by content, since a release renames some folders.
pub fn between(base: &Path, tar: &Path, bytecode: impl FnOnce() -> Vec<u8>) -> io::Result<File> {
    let read = |path| File::open(path).map(|file| BufReader::with_capacity(1 << 18, file));
    let held: HashMap<_, _> = manifest::files(read(base)?)?.into_iter().map(|(name, sha256)| (sha256, name)).collect();
    let tangled = tangled_paths(read(tar)?)?;
    let mut builder = Builder::new(BufWriter::new(tempfile::tempfile_in(tar.parent().expect("it is in the cache"))?));
    builder.append_data(&mut own_header(EntryType::Directory, 0), "salt", io::empty())?;
    let is_plain = |path: &Path| !path.ancestors().any(|it| tangled.contains(it));

    let (mut reused, mut unchanged) = (Vec::new(), HashSet::new());
    for entry in Archive::new(read(tar)?).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        entry.read_to_end(&mut content)?;
        let (path, mut header, sha256) = (entry.path()?, entry.header().clone(), Sha256Digest::of(&content));
        let name = manifest::listed_name(&path, &header).filter(|_| is_plain(&path));
        match (name.zip(held.get(&sha256)), entry.link_name()?) {
            (Some((name, old_name)), _) => {
                unchanged.extend((name == old_name).then(|| path.to_path_buf()));
                reused.push(json!([old_name, name, sha256, header.mode()?, header.mtime()?]))
            }
            (None, Some(target)) => builder.append_link(&mut header, &path, target)?,
            (None, None) => builder.append_data(&mut header, &path, &content[..])?,
        }
    }
    let mut restamped = Vec::new();
    for entry in Archive::new(&bytecode()[..]).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        entry.read_to_end(&mut content)?;
        let (path, mut header) = (entry.path()?, entry.header().clone());
        let is_held = is_plain(&path) && source_of(&path).is_some_and(|source| unchanged.contains(&source));
        let name = path.to_str().and_then(|path| path.strip_prefix("salt/")).filter(|_| is_held);
        match name.zip(content.split_at_checked(BYTECODE_STAMP)) {
            Some((name, (stamp, code))) => {
                restamped.push(json!([name, stamp, Sha256Digest::of(code), header.mtime()?]))
            }
            None => builder.append_data(&mut header, &path, &content[..])?,
        }
    }
    let list = json!({"files": reused, "bytecode": restamped}).to_string();
    for (name, text) in [("reuse.json", list.as_str()), ("reuse.py", include_str!("reuse.py"))] {
        builder.append_data(&mut own_header(EntryType::Regular, text.len()), name, text.as_bytes())?;
    }
    let mut file = builder.into_inner()?.into_inner()?;
    file.rewind().map(|()| file)
}

/// `a/b.py`, for `a/__pycache__/b.cpython-310.pyc`.
fn source_of(bytecode: &Path) -> Option<PathBuf> {
    let without_tag = bytecode.with_extension("").with_extension("py");
    Some(bytecode.parent()?.with_file_name(without_tag.file_name()?))
}

/// Where the order of unpacking matters: at a symbolic link, a hard link's target, and a name that stands twice.
fn tangled_paths(tar: impl Read) -> io::Result<HashSet<PathBuf>> {
    let (mut seen, mut tangled) = (HashSet::new(), HashSet::new());
    for entry in Archive::new(tar).entries()? {
        let entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        tangled.extend(entry.link_name()?.filter(|_| kind.is_hard_link()).map(PathBuf::from));
        if kind.is_symlink() || !seen.insert(path.clone()) {
            tangled.insert(path);
        }
    }
    Ok(tangled)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use tempfile::TempDir;

    use super::*;

    /// Builds two agents by shell lines, and has a real tar and Python make the new one from the old.
    /// Gives the files that the delta held, or `None` if the old agent did not serve after `damage`.
    fn rebuild(old: &str, new: &str, damage: &str) -> Option<String> {
        rebuild_in(&tempfile::tempdir().unwrap(), old, new, damage)
    }

    /// What is in `__pycache__` stands for the bytecode that packing adds.
    fn rebuild_in(folder: &TempDir, old: &str, new: &str, damage: &str) -> Option<String> {
        let sh = |script: &str| {
            let ran = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
            assert!(ran.status.success(), "{script}: {ran:?}");
            String::from_utf8(ran.stdout).unwrap()
        };
        for (name, lines) in [("old", old), ("new", new)] {
            sh(&format!(
                "umask 022; mkdir -p {name}/salt; cd {name}; (cd salt; {lines}); tar -cf ../{name}.tar --exclude __pycache__ salt
                find salt -path '*/__pycache__/*' | tar -cf ../{name}.bytecode -T -"
            ));
        }
        let path = |name| folder.path().join(name);
        let bytecode = || std::fs::read(path("new.bytecode")).unwrap();
        let mut delta = between(&path("old.tar"), &path("new.tar"), bytecode).unwrap();
        io::copy(&mut delta, &mut File::create(path("delta.tar")).unwrap()).unwrap();
        let said = sh(&format!(
            "(cd old/salt; {damage}); mkdir made; tar -xpf delta.tar -C made; python3 made/reuse.py old/salt made || :"
        ));
        (said == "@provision reused\n").then(|| {
            sh("diff -r --no-dereference -x __pycache__ new/salt made/salt; tar -df new.tar -C made >differences || :");
            // The delta does not know who runs the test.
            assert_eq!(sh("grep -v 'id differs' differences || :"), "");
            sh("tar -tf delta.tar | sed -n 's|^salt/\\(.*[^/]\\)$|\\1|p' | sort | xargs").trim().to_owned()
        })
    }

    #[test]
    fn only_what_differs_is_sent_and_what_is_reused_gets_its_new_name_mode_and_time() {
        let old = "echo same >same; echo 1 >changed; mkdir v1; echo moved >v1/a; echo gone >gone; echo code >a.pyc";
        let new = "echo same >same; chmod +x same; touch -d @86400 same; echo 2 >changed; mkdir v2; echo moved >v2/a
            echo code >a.pyc; ln -s same link";
        assert_eq!(rebuild(old, new, ":").unwrap(), "a.pyc changed link");
        assert_eq!(rebuild(old, new, "rm gone changed").unwrap(), "a.pyc changed link");
        for damage in ["echo patch >>same", ": >v1/a", "rm same"] {
            assert_eq!(rebuild(old, new, damage), None, "{damage}");
        }
    }

    #[test]
    fn bytecode_of_an_unchanged_source_is_copied_under_its_new_stamp_and_only_if_it_is_what_would_have_been_sent() {
        let agent = |release: u8| {
            format!(
                "mkdir __pycache__; for module in same damaged missing changed; do echo $module >$module.py
                printf '%016d%s' {release} $module >__pycache__/$module.cpython-310.pyc; done; echo {release} >changed.py"
            )
        };
        let (folder, damage) =
            (tempfile::tempdir().unwrap(), "cd __pycache__; echo >>damaged.cpython-310.pyc; rm missing.*");
        let sent = rebuild_in(&folder, &agent(1), &agent(2), damage).unwrap();
        assert_eq!(sent, "__pycache__/changed.cpython-310.pyc changed.py");
        let made = std::fs::read_dir(folder.path().join("made/salt/__pycache__")).unwrap();
        let mut made = Vec::from_iter(made.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
        made.sort();
        assert_eq!(made, ["0000000000000002changed", "0000000000000002same"]);
    }

    #[test]
    fn a_hard_links_target_is_sent() {
        assert_eq!(rebuild("echo 1 >a", "echo 1 >a; ln a b", ":").unwrap(), "a b");
    }

    #[test]
    fn nothing_is_copied_through_a_link_that_comes_later_in_the_tar() {
        let mut builder = Builder::new(Vec::new());
        builder.append_data(&mut own_header(EntryType::Regular, 0), "salt/out/passwd", io::empty()).unwrap();
        builder.append_link(&mut own_header(EntryType::Symlink, 0), "salt/out", "/etc").unwrap();
        let tar = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&tar, builder.into_inner().unwrap()).unwrap();
        let names = Archive::new(between(tar.path(), tar.path(), Vec::new).unwrap())
            .entries()
            .unwrap()
            .map(|entry| entry.unwrap().path().unwrap().into_owned())
            .collect::<Vec<_>>();
        assert!(names.contains(&"salt/out/passwd".into()), "{names:?}");
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 8, ..crate::testing::seeded() })]
        #[test]
        fn any_agent_is_rebuilt_from_any_other(agents in [(); 2].map(|()| prop::collection::btree_map("[a-c]\\PC{0,3}x{0,120}", 0..4, 0..8))) {
            let [old, new] = agents.map(|files| {
                let lines = files.iter().map(|(name, content)| format!("echo {content} >{}", crate::ssh::quote(&name.replace('/', ""))));
                Vec::from_iter(lines.chain([":".into()])).join("; ")
            });
            prop_assert!(rebuild(&old, &new, ":").is_some());
        }
    }
}
