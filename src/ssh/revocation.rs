//! ssh_config's `RevokedHostKeys`. Its file may be a binary KRL, so OpenSSH's own tool reads it.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Output, Stdio};

use tokio::process::Command;

use super::host_key::Presented;
use crate::error::{Code, Error, OrFail, Result};

/// As in ssh, a list that can't be read refuses every host.
pub async fn check(list: &Path, shown: &Presented, host: &str) -> Result<()> {
    let revoked = is_listed(list, shown).await;
    let revoked = revoked.or_fail(Code::Settings, || format!("can't read {}", list.display()));
    if revoked.map_err(|error| error.hint("mend the file that RevokedHostKeys names in ssh_config"))? {
        let message = format!("the host key of {host} is revoked in {}", list.display());
        return Err(Error::new(Code::HostKeyRevoked, message).hint("give the machine a new host key"));
    }
    Ok(())
}

async fn is_listed(list: &Path, shown: &Presented) -> io::Result<bool> {
    let folder = tempfile::tempdir()?;
    let [copy, made, key] = ["list", "krl", "key.pub"].map(|name| folder.path().join(name));
    let line = match &shown.certificate {
        Some(certificate) => certificate.to_openssh().map_err(io::Error::other)?,
        None => shown.key.clone().into(),
    };
    let listed = std::fs::read(list)?;
    std::fs::write(&key, line)?;
    std::fs::write(&copy, &listed)?;
    let krl = if listed.starts_with(b"SSHKRL\n") { &copy } else { &made };
    if krl == &made {
        keygen("-k", &made, &copy).await?;
    }
    Ok(!keygen("-Q", krl, &key).await?.status.success())
}

/// Status 1 is how `-Q` says that a key is revoked.
async fn keygen(mode: &str, krl: &Path, file: &Path) -> io::Result<Output> {
    let words = [OsStr::new(mode), "-f".as_ref(), krl.as_ref(), file.as_ref()];
    let ran = Command::new("ssh-keygen").args(words).stdin(Stdio::null()).output().await?;
    match ran.status.code() {
        Some(0 | 1) => Ok(ran),
        _ => Err(io::Error::other(String::from_utf8_lossy(&ran.stderr).trim().to_owned())),
    }
}
