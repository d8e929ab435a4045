//! libvirt's XML: a new domain's, and what we read of any.

use roxmltree::{Document, Node};

use crate::config::{LibvirtSettings, Uplink};
use crate::error::{Code, OrFail, Result};

const NAMESPACE: &str = "urn:provision:machine:1";

pub fn parse(text: &str) -> Result<Document<'_>> {
    Document::parse(text).or_fail(Code::Provider, || "virsh has printed what is not XML")
}

/// The first element of that name.
pub fn find<'a>(document: &'a Document<'a>, name: &str) -> Option<Node<'a, 'a>> {
    document.descendants().find(|node| node.has_tag_name(name))
}

pub fn text<'a>(document: &'a Document<'a>, name: &str) -> &'a str {
    find(document, name).and_then(|node| node.text()).unwrap_or_default()
}

/// The token and the pool that we have noted in a domain.
pub fn mark<'a>(domain: &'a Document<'a>) -> Option<(&'a str, &'a str)> {
    let ours = domain.descendants().find(|node| node.has_tag_name((NAMESPACE, "machine")))?;
    ours.attribute("attempt").zip(ours.attribute("pool"))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\'', "&apos;")
}

pub struct Domain<'a> {
    pub name: &'a str,
    pub uuid: &'a str,
    pub token: &'a str,
    pub arch: &'a str,
    pub has_kvm: bool,
    /// The paths of its disk and its seed.
    pub disks: [String; 2],
}

pub fn domain(Domain { name, uuid, token, arch, has_kvm, disks }: &Domain<'_>, settings: &LibvirtSettings) -> String {
    let LibvirtSettings { cores, memory, .. } = settings;
    let [name, pool, arch, disk, seed] = [name, settings.pool.as_str(), arch, &disks[0], &disks[1]].map(escaped);
    let (machine, is_pc) = if arch == "x86_64" { ("q35", true) } else { ("virt", false) };
    let firmware = if settings.efi || !is_pc { " firmware='efi'" } else { "" };
    let (kind, cpu) = if *has_kvm { ("kvm", "<cpu mode='host-passthrough'/>") } else { ("qemu", "") };
    let boot = [("kernel", &settings.kernel), ("initrd", &settings.initrd), ("cmdline", &settings.kernel_args)];
    let boot = String::from_iter(
        boot.iter().filter_map(|(tag, value)| Some(format!("<{tag}>{}</{tag}>", escaped(value.as_ref()?)))),
    );
    let (link, source) = match &settings.uplink {
        Uplink::Network(name) => ("network", escaped(name)),
        Uplink::Bridge(name) => ("bridge", escaped(name)),
    };
    let mac = format!("52:54:00:{}:{}:{}", &token[..2], &token[2..4], &token[4..6]);
    // The seed is a disk since cloud images may have no driver for a CD-ROM, and some don't boot with no serial port.
    format!(
        "<domain type='{kind}'>
  <name>{name}</name><uuid>{uuid}</uuid>
  <metadata><provision:machine xmlns:provision='{NAMESPACE}' attempt='{token}' pool='{pool}'/></metadata>
  <memory unit='MiB'>{memory}</memory><vcpu>{cores}</vcpu>{cpu}
  <os{firmware}><type arch='{arch}' machine='{machine}'>hvm</type>{boot}</os>
  <features><acpi/></features>
  <devices>
    <disk type='file' device='disk'><driver name='qemu' type='qcow2'/><source file='{disk}'/><target dev='vda' bus='virtio'/></disk>
    <disk type='file' device='disk'><driver name='qemu' type='raw'/><source file='{seed}'/><target dev='vdb' bus='virtio'/><readonly/></disk>
    <interface type='{link}'><mac address='{mac}'/><source {link}='{source}'/><model type='virtio'/></interface>
    <serial type='pty'/>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
  </devices>
</domain>
"
    )
}
