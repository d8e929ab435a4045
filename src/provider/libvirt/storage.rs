//! The volumes of one pool: base images, and each machine's overlay and seed.

use std::io::Write;
use std::path::Path;

use super::virsh::Virsh;
use super::xml;
use crate::error::{Code, Error, OrFail, Result};
use crate::provider::kit::Listing;

pub struct Pool<'a> {
    pub virsh: &'a Virsh,
    pub name: &'a str,
}

/// Its overlay and its seed.
pub fn volumes_of(uuid: &str) -> [String; 2] {
    [format!("provision-{uuid}.qcow2"), format!("provision-{uuid}-seed.img")]
}

impl Pool<'_> {
    pub async fn folder(&self) -> Result<String> {
        let shown = self.virsh.ask(&["pool-dumpxml", "--pool", self.name]).await?;
        let pool = xml::parse(&shown)?;
        if !["dir", "fs", "netfs"].contains(&pool.root_element().attribute("type").unwrap_or_default()) {
            return Err(Error::new(Code::Settings, format!("the pool {} is no folder of files", self.name))
                .hint("choose one of the type dir"));
        }
        Ok(xml::text(&pool, "path").into())
    }

    pub async fn volumes(&self) -> Result<Vec<String>> {
        let listed = self.virsh.ask(&["vol-list", "--pool", self.name]).await?;
        Ok(listed.lines().filter_map(|line| Some(line.split_once(" /")?.0.trim().to_owned())).collect())
    }

    /// A refresh holds up the others that work on the pool, so it is made only for a file that libvirt has not seen.
    pub async fn check_has(&self, volume: &str) -> Result<()> {
        if !self.volumes().await?.iter().any(|name| name == volume) {
            self.virsh.ask(&["pool-refresh", "--pool", self.name]).await?;
        }
        let (all, listing) =
            (self.volumes().await?, Listing { cloud: "the pool", kind: "volume", listed_by: "--list-images" });
        listing.choose(&all, volume, |name| vec![name.clone()]).map(drop)
    }

    /// One that is there already is from a request whose reply was lost.
    async fn create(&self, volume: &str, bytes: u64, more: &[&str]) -> Result<()> {
        let words = ["vol-create-as", "--pool", self.name, "--name", volume, "--capacity", &bytes.to_string()];
        match self.virsh.ask(&[&words[..], more].concat()).await {
            Err(error) if !self.volumes().await?.iter().any(|name| name == volume) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn create_overlay(&self, volume: &str, base: &str, least_bytes: u64) -> Result<()> {
        let shown = self.virsh.ask(&["vol-dumpxml", "--pool", self.name, "--vol", base]).await?;
        let (format, bytes) = {
            let base = xml::parse(&shown)?;
            let format = xml::find(&base, "format").and_then(|it| it.attribute("type")).unwrap_or("raw");
            (format.to_owned(), xml::text(&base, "capacity").parse().unwrap_or(0))
        };
        self.create(
            volume,
            least_bytes.max(bytes),
            &["--format", "qcow2", "--backing-vol", base, "--backing-vol-format", &format],
        )
        .await
    }

    async fn upload(&self, volume: &str, file: &Path) -> Result<()> {
        let size = file.metadata().or_fail(Code::Settings, || format!("can't read {}", file.display()))?.len();
        self.create(volume, size, &["--format", "raw"]).await?;
        self.virsh
            .ask(&["vol-upload", "--pool", self.name, "--vol", volume, "--file", &file.to_string_lossy()])
            .await
            .map(drop)
    }

    pub async fn put(&self, volume: &str, content: &[u8]) -> Result<()> {
        self.upload(volume, scratch_file(content)?.path()).await
    }

    /// An upload can be cut short, so a second volume says that it is whole.
    pub async fn provide_base(&self, volume: &str, file: &Path) -> Result<()> {
        let (receipt, there) = (format!("{volume}.whole"), self.volumes().await?);
        if there.contains(&receipt) && there.iter().any(|name| name == volume) {
            return Ok(());
        }
        self.delete(&[receipt.clone(), volume.to_owned()]).await?;
        self.upload(volume, file).await?;
        // Only now does libvirt look at its format.
        self.virsh.ask(&["pool-refresh", "--pool", self.name]).await?;
        self.create(&receipt, 1, &["--format", "raw"]).await
    }

    pub async fn delete(&self, volumes: &[String]) -> Result<()> {
        for volume in self.volumes().await?.iter().filter(|name| volumes.contains(name)) {
            let deleted = self.virsh.ask(&["vol-delete", "--pool", self.name, "--vol", volume]).await;
            if deleted.is_err() && self.volumes().await?.contains(volume) {
                return deleted.map(drop);
            }
        }
        Ok(())
    }
}

/// For virsh, which takes only files. Nobody else can read it.
pub fn scratch_file(content: &[u8]) -> Result<tempfile::NamedTempFile> {
    let written = tempfile::NamedTempFile::new().and_then(|mut file| file.write_all(content).map(|()| file));
    written.or_fail(Code::State, || "can't write a temporary file")
}
