//! Writes what is uploaded: the agent or a delta of it, with bytecode, compressed.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use super::description::{Encoding, Packing};
use super::{bytecode, delta};
use crate::model::Arch;

const END_OF_TAR: [u8; 1024] = [0; 1024];
const QUICK_LEVEL: i32 = 3;
const TIGHT_LEVEL: i32 = 19;
/// A machine needs this much memory to unpack it: 32 MiB.
const TIGHT_WINDOW_LOG: u32 = 25;
/// Each takes about 300 MiB.
const MOST_TIGHT_WORKERS: usize = 4;

/// `base` is the tar of the agent that `packing` names.
pub fn write(
    tar: &Path,
    arch: Arch,
    base: Option<&Path>,
    packing: &Packing,
    output: &mut impl Write,
) -> io::Result<()> {
    match packing.encoding {
        Encoding::Plain => write_entries(tar, arch, base, output),
        Encoding::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(output, flate2::Compression::new(3));
            write_entries(tar, arch, base, &mut encoder)?;
            encoder.try_finish()
        }
        Encoding::Zstd => {
            let mut encoder = zstd::Encoder::new(output, if packing.tight { TIGHT_LEVEL } else { QUICK_LEVEL })?;
            if packing.tight {
                encoder.window_log(TIGHT_WINDOW_LOG)?;
                encoder.multithread(std::thread::available_parallelism()?.get().min(MOST_TIGHT_WORKERS) as u32)?;
            }
            write_entries(tar, arch, base, &mut encoder)?;
            encoder.do_finish()
        }
    }
}

/// The bytecode goes last, so that it is compiled while the rest is compressed.
fn write_entries(tar: &Path, arch: Arch, base: Option<&Path>, output: &mut dyn Write) -> io::Result<()> {
    std::thread::scope(|scope| {
        let compiling = scope.spawn(|| bytecode::compile(tar, arch));
        let bytecode = || compiling.join().expect("it only runs a program").unwrap_or_else(|| END_OF_TAR.into());
        let buffered = |file| BufReader::with_capacity(1 << 18, file);
        if let Some(base) = base {
            return io::copy(&mut buffered(delta::between(base, tar, bytecode)?), output).map(drop);
        }
        let entries = File::open(tar)?;
        let length = entries.metadata()?.len().saturating_sub(END_OF_TAR.len() as u64);
        io::copy(&mut buffered(entries).take(length), output)?;
        output.write_all(&bytecode())
    })
}
