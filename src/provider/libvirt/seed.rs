//! The small disk from which cloud-init takes a machine's name and keys.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use serde_json::Value;

const SIZE: usize = 1 << 20;

pub fn image(user_data: &str, meta_data: &Value) -> io::Result<Vec<u8>> {
    let mut disk = Cursor::new(vec![0; SIZE]);
    fatfs::format_volume(&mut disk, FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
    disk.set_position(0);
    let files = FileSystem::new(&mut disk, FsOptions::new())?;
    for (name, content) in [("user-data", user_data), ("meta-data", &meta_data.to_string())] {
        files.root_dir().create_file(name)?.write_all(content.as_bytes())?;
    }
    files.unmount()?;
    Ok(disk.into_inner())
}
