use super::{LAB, output, script, sh, unique};

/// Real ext4 that can lose power.
pub struct Disk(String);

impl Disk {
    /// Moves each folder onto a new disk, and leaves a link to it.
    pub fn beneath(folders: &[String]) -> Self {
        let disk = Self(unique("disk"));
        disk.control("make");
        for (number, folder) in folders.iter().enumerate() {
            let place = format!("{LAB}/disks/{}/{number}", disk.0);
            sh(&format!("mkdir -p {folder}; mv {folder} {place}; ln -s {place} {folder}; sync -f {place}"));
        }
        disk
    }

    pub fn control(&self, verb: &str) {
        output(script("disk").args([verb, &self.0]));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        script("disk").args(["remove", &self.0]).status().unwrap();
    }
}
