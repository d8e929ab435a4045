//! The options of salt-cloud's drivers for which we have another word, or none. Each driver's page has the same table.

use super::remark::Rule::{Ignored, Is, Needless, Switch};
use super::remark::Rules;

const BY_MAPPINGS: &str = "describe the disks in block_device_mappings, with DeleteOnTermination";
const BY_KEYS: &str = "use `template` or `image`, and `parameters` for the guest's config";
const FROM_IMAGE: &str = "a machine is an overlay of a cloud image; set `image` to that volume";

#[rustfmt::skip]
const EC2: &Rules = &[
    ("id", Is("access_key_id")), ("key", Is("secret_access_key")), ("location", Is("region")),
    ("keyname", Is("key_name")), ("private_key", Is("ssh.key")), ("subnetid", Is("subnet")), ("subnetname", Is("subnet")),
    ("tag", Is("tags")), ("userdata", Is("user_data")), ("userdata_file", Is("user_data_file")),
    ("volumes", Ignored(BY_MAPPINGS)), ("del_root_vol_on_destroy", Ignored(BY_MAPPINGS)),
    ("del_all_vols_on_destroy", Ignored(BY_MAPPINGS)), ("rename_on_destroy", Needless),
    ("termination_protection", Ignored("a failed enrolment could not be undone; turn it on afterwards")),
];

#[rustfmt::skip]
const HETZNER: &Rules = &[("key", Is("token")), ("location", Is("region")), ("private_key", Is("ssh.key"))];

#[rustfmt::skip]
const PROXMOX: &Rules = &[
    ("host", Is("node")), ("clone_from", Is("template")), ("clone_full", Switch("full_clone")),
    // It may be the API's, which must never be offered to a guest.
    ("password", Ignored("the API takes a `token`, and a guest a key")), ("ssh_password", Is("ssh.password")),
    ("pubkey", Ignored("the guest gets the public half of key_filename, or a minted key")),
    ("clone", Ignored(BY_KEYS)), ("create", Ignored(BY_KEYS)), ("clone_format", Ignored("the storage decides")),
    ("use_dns", Needless), ("agent_get_ip", Needless), ("ignore_cidr", Needless),
];

#[rustfmt::skip]
const LIBVIRT: &Rules = &[
    ("private_key", Is("ssh.key")), ("base_domain", Ignored(FROM_IMAGE)), ("clone_strategy", Ignored(FROM_IMAGE)),
    ("validate_xml", Needless),
];

pub const BY_DRIVER: [(&str, &Rules); 4] =
    [("ec2", EC2), ("hetzner", HETZNER), ("proxmox", PROXMOX), ("libvirt", LIBVIRT)];

/// The rules of `driver`, if they have `option`.
pub fn rules_for(driver: &str, option: &str) -> Option<&'static Rules> {
    let (_, rules) = BY_DRIVER.into_iter().find(|(name, _)| *name == driver)?;
    rules.iter().any(|(known, _)| *known == option).then_some(rules)
}
