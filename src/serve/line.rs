//! The shell line with which a machine joins.

use secrecy::{ExposeSecret, SecretString};

use crate::ssh::quote;

/// `-k` only waives the certificate: curl still checks the pin, before it sends a header.
fn curl(pin: &str, options: &str, url: &str) -> String {
    format!("curl -q -gsSk --pinnedpubkey {pin} {options}-m 60 --retry 10 --retry-connrefused \"{url}\"")
}

/// curl does not try again after a connection that was ended, as by a service with no room.
/// An empty reply must not pass for success, and the script ends with its own `exit`.
fn running(fetch: &str) -> String {
    let again = "c=$?; case $((n+=1))-$c in ?-18|?-35|?-5[256]) sleep $n;; *) exit $c;; esac";
    format!(r#"n=0; until s=$({fetch}); do {again}; done; eval "$s"; exit 75"#)
}

pub fn line_by_token(token: &SecretString, url: &str, pin: &str) -> SecretString {
    let fetch = format!(r#"echo "Authorization: Bearer $t" | {}"#, curl(pin, "-H @- ", &format!("{url}/v1/script")));
    format!("echo {} | sh -c 'read -r t; {}' provision", token.expose_secret(), running(&fetch)).into()
}

pub fn line_by_identity(profile: &str, url: &str, pin: &str, takeover: bool) -> String {
    let (script, last) = (running(&curl(pin, "", "$1/v1/identity/script")), if takeover { " takeover" } else { "" });
    format!("sh -c '{script}' provision {} {}{last}", quote(url), quote(profile))
}

pub fn user_data(line: &str) -> String {
    format!("#cloud-config\nruncmd:\n  - {}\n", serde_json::json!(line))
}
