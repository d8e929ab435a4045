# The folders with your states and your pillar. A relative path starts beside this file.
states: salt
pillar: pillar

# Such as "3007.16", or "3006" for a line, in quotes. With none, the master gets the newest that provision has or knows.
salt_version:

# What the minions apply: highstate, or SLS names such as "web,db".
apply: highstate

# The box of each machine that names none of its own. box_url is one address, or one for each provider.
box: rocky-9
box_url:
  virtualbox: https://dl.rockylinux.org/pub/rocky/9/images/x86_64/Rocky-9-Vagrant-Vbox.latest.x86_64.box
  libvirt: https://dl.rockylinux.org/pub/rocky/9/images/x86_64/Rocky-9-Vagrant-Libvirt.latest.x86_64.box

# The master comes first, and is called master. A machine may also have `box`, `box_url` and `memory`, in MiB.
machines:
  master: { address: 192.168.56.10, memory: 2048 }
  minion1: { address: 192.168.56.11 }
  minion2: { address: 192.168.56.12 }
