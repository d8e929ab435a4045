//! Checks a onedir tarball, and rewrites it as a plain tar that is safe for root to unpack.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use tar::{Archive, Builder, Entry, EntryType, Header};

use crate::model::{Arch, Version};

/// Salt's own onedir has about 20,000 entries and 400 MiB.
const MOST_ENTRIES: u64 = 500_000;
const MOST_BYTES: u64 = 4 << 30;

#[derive(Debug, PartialEq, Eq)]
pub struct Contents {
    pub version: Version,
    pub arch: Arch,
    /// On a disk with 4 KiB blocks.
    pub installed_bytes: u64,
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

/// Goes by the first bytes, since a file may have any name.
pub fn decompress(file: File) -> io::Result<Box<dyn Read>> {
    let mut input = BufReader::with_capacity(1 << 16, file);
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(input)?),
        start if start.get(257..262) == Some(b"ustar") => Box::new(input),
        _ => return Err(invalid("it is not a .tar, .tar.gz, .tar.xz or .tar.zst")),
    })
}

/// Packs an installed onedir, without what salt-pip added to it.
pub fn pack_folder(folder: &Path, output: impl Write) -> io::Result<()> {
    if !folder.join("bin/python3").exists() {
        return Err(invalid("it has no bin/python3; an installed onedir is usually /opt/saltstack/salt"));
    }
    let mut builder = Builder::new(output);
    builder.follow_symlinks(false);
    builder.sparse(false);
    builder.append_dir("salt", folder.canonicalize()?)?;
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = Path::new("salt").join(entry.file_name());
        if !entry.file_type()?.is_dir() {
            builder.append_path_with_name(entry.path(), name)?;
        } else if !entry.file_name().to_string_lossy().starts_with("extras-") {
            builder.append_dir_all(name, entry.path())?;
        }
    }
    builder.into_inner()?.flush()
}

/// `None` for the folders above `salt/`, as in a tarball made of /opt/saltstack.
fn inside_onedir(path: &Path) -> io::Result<Option<PathBuf>> {
    let plain: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if Path::new("opt/saltstack").starts_with(&plain) {
        return Ok(None);
    }
    let plain = plain.strip_prefix("opt/saltstack").unwrap_or(&plain);
    if plain.starts_with("salt") && plain.components().all(|part| matches!(part, Component::Normal(_))) {
        Ok(Some(plain.to_owned()))
    } else {
        Err(invalid(format!("it has {path:?} outside its salt/ folder")))
    }
}

#[derive(Default)]
struct Survey {
    files: HashSet<PathBuf>,
    symlinks: HashSet<PathBuf>,
    version: Option<Version>,
    arch: Option<Arch>,
    bytes: u64,
}

pub fn normalise(input: impl Read, output: impl Write) -> io::Result<Contents> {
    let (mut archive, mut builder) = (Archive::new(input.take(MOST_BYTES * 2)), Builder::new(output));
    let mut survey = Survey::default();
    for (entry, count) in archive.entries()?.zip(1..) {
        let entry = entry?;
        survey.bytes = survey.bytes.saturating_add(entry.size().clamp(1, MOST_BYTES).next_multiple_of(4096));
        if count > MOST_ENTRIES || survey.bytes > MOST_BYTES {
            return Err(invalid("it is over the limit of 500,000 entries and 4 GiB"));
        }
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            survey.copy(entry, &mut builder)?;
        }
    }
    // A whole tar ends with two empty blocks. Reading on also has the compressor check its own sum.
    if io::copy(&mut archive.into_inner(), &mut io::sink())? < 512 {
        return Err(invalid("it is cut short"));
    }
    builder.into_inner()?.flush()?;

    let has = |name: &str| survey.files.contains(Path::new(name)) || survey.symlinks.contains(Path::new(name));
    if let Some(missing) =
        ["salt/salt-minion", "salt/salt-call", "salt/bin/python3"].into_iter().find(|name| !has(name))
    {
        return Err(invalid(format!("it has no {missing}")));
    }
    Ok(Contents {
        version: survey.version.ok_or_else(|| invalid("it has no salt package in its site-packages"))?,
        arch: survey.arch.ok_or_else(|| invalid("its Python is not for Linux on x86_64 or arm64"))?,
        installed_bytes: survey.bytes,
    })
}

impl Survey {
    fn copy(&mut self, mut entry: Entry<'_, impl Read>, builder: &mut Builder<impl Write>) -> io::Result<()> {
        let Some(path) = inside_onedir(&entry.path()?)? else { return Ok(()) };
        if path == Path::new("salt/.provision-agent") {
            return Ok(());
        }
        if path.ancestors().any(|above| self.symlinks.contains(above)) {
            return Err(invalid(format!("it writes {path:?} through a symbolic link")));
        }
        let kind = entry.header().entry_type();
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        // Root runs all of this, so nobody else may write to it, and nothing is setuid.
        header.set_mode(if kind.is_dir() || entry.header().mode()? & 0o100 != 0 { 0o755 } else { 0o644 });
        header.set_mtime(entry.header().mtime()?);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => builder.append_data(&mut header, &path, io::empty()),
            EntryType::Symlink => {
                self.symlinks.insert(path.clone());
                builder.append_link(&mut header, &path, target)
            }
            EntryType::Link => {
                let known = inside_onedir(&target)?
                    .filter(|target| self.files.contains(target) && !self.symlinks.contains(target));
                self.files.insert(path.clone());
                builder.append_link(
                    &mut header,
                    &path,
                    known.ok_or_else(|| invalid(format!("{path:?} links to no file of its own")))?,
                )
            }
            EntryType::Regular => {
                header.set_size(entry.size());
                let mut start = Vec::new();
                entry.by_ref().take(64).read_to_end(&mut start)?;
                self.recognise(&path, &start);
                builder.append_data(&mut header, &path, start.chain(entry))?;
                self.files.insert(path);
                Ok(())
            }
            _ => Err(invalid(format!("{path:?} is not a file, folder or link"))),
        }
    }

    fn recognise(&mut self, path: &Path, start: &[u8]) {
        let parts: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
        match parts[..] {
            ["salt", "lib", _, "site-packages", "salt", "_version.txt"] => {
                self.version = String::from_utf8_lossy(start).trim().parse().ok().or(self.version.take());
            }
            ["salt", "lib", _, "site-packages", folder, "METADATA"] if self.version.is_none() => {
                self.version =
                    folder.strip_prefix("salt-").and_then(|rest| rest.strip_suffix(".dist-info")?.parse().ok());
            }
            ["salt", "bin", name] if name.starts_with("python3") && start.starts_with(b"\x7fELF") => {
                self.arch = match start.get(18..20) {
                    Some([0x3e, 0]) => Some(Arch::X86_64),
                    Some([0xb7, 0]) => Some(Arch::Arm64),
                    _ => None,
                };
            }
            _ => {}
        }
    }
}

/// For an entry that we add to an agent.
pub fn own_header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(1);
    header.set_size(size as u64);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tar_with(extra: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let elf = "\x7fELF..............\x3e\0";
        let files = [
            (EntryType::Regular, "./salt/salt-minion", ""),
            (EntryType::Regular, "salt/salt-call", ""),
            (EntryType::Regular, "salt/bin/python3", elf),
            (EntryType::Regular, "salt/lib/python3.10/site-packages/salt/_version.txt", "3007.16\n"),
        ];
        let mut builder = Builder::new(Vec::new());
        for (kind, name, content) in files.iter().chain(extra) {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o6777);
            header.set_uid(1000);
            let data = if kind.is_file() { content.as_bytes() } else { b"" };
            if !kind.is_file() {
                header.set_link_name_literal(content).unwrap();
            }
            header.set_size(data.len() as u64);
            header.set_cksum();
            builder.append(&header, data).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn reads_version_and_architecture_and_takes_away_privilege() {
        let mut output = Vec::new();
        let contents = normalise(&tar_with(&[])[..], &mut output).unwrap();
        assert_eq!((contents.version.to_string(), contents.arch), ("3007.16".into(), Arch::X86_64));
        let mut archive = Archive::new(&output[..]);
        let owners: Vec<_> = archive
            .entries()
            .unwrap()
            .flatten()
            .map(|e| (e.header().mode().unwrap(), e.header().uid().unwrap()))
            .collect();
        assert_eq!(owners, [(0o755, 0); 4]);
    }

    #[test]
    fn refuses_whatever_could_write_outside_the_agent() {
        for extra in [
            &[(EntryType::Regular, "salt/../etc/passwd", "x")][..],
            &[(EntryType::Regular, "/etc/passwd", "x")],
            &[(EntryType::Regular, "saltx/a", "x")],
            &[(EntryType::Symlink, "salt/out", "/etc"), (EntryType::Regular, "salt/out/passwd", "x")],
            &[(EntryType::Symlink, "salt/out", "/etc/passwd"), (EntryType::Regular, "salt/out", "x")],
            &[(EntryType::Link, "salt/shadow", "/etc/shadow")],
            &[(EntryType::Char, "salt/mem", "")],
        ] {
            assert!(normalise(&tar_with(extra)[..], io::sink()).is_err(), "{extra:?}");
        }
    }

    #[test]
    fn refuses_a_tar_cut_at_any_block() {
        let whole = tar_with(&[(EntryType::Regular, "salt/last", &"x".repeat(2000))]);
        for length in (0..whole.len()).step_by(256) {
            assert!(normalise(&whole[..length], io::sink()).is_err(), "{length}");
        }
    }
}
