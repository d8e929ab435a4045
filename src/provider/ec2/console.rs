//! The host key that cloud-init prints on an instance's console.

use crate::model::HostKeyPin;
use crate::ssh::HostKey;

/// The one that a login will be shown, from the latest first boot.
pub fn host_key(console: &str) -> Option<HostKeyPin> {
    let (block, _) =
        console.rsplit_once("-----BEGIN SSH HOST KEY KEYS-----")?.1.split_once("-----END SSH HOST KEY KEYS-----")?;
    // A line may start with a time, or with the name of who logged it.
    let of_kind = |kind: &str| {
        let line = block.lines().find_map(|line| line.find(kind).map(|start| &line[start..]))?;
        HostKey::try_from(Vec::from_iter(line.split_whitespace().take(2)).join(" ")).ok()
    };
    ["ssh-ed25519 ", "ecdsa-sha2-", "ssh-rsa "]
        .into_iter()
        .find(|kind| block.contains(kind))
        .and_then(of_kind)?
        .fingerprint()
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_key_in_the_last_whole_block_counts() {
        let [old, new] = [(); 2].map(|()| HostKey::new(&crate::keygen::mint_ssh_key().public));
        let block = |key: &HostKey| {
            let key = String::from(key.clone());
            format!(
                "-----BEGIN SSH HOST KEY KEYS-----\r\nssh-rsa AAAA root@a\r\n[ 9.1] {key} root@a\r\n-----END SSH HOST KEY KEYS-----\r\n"
            )
        };
        let whole = block(&old) + &block(&new);
        assert_eq!(host_key(&whole).unwrap().to_string(), new.fingerprint());
        assert_eq!(host_key(&whole[..whole.len() - 20]), None);
        assert_eq!(host_key(&block(&new).replace("AAAAC3", "AA[ 9.2] eth0: up\n")), None);
    }
}
