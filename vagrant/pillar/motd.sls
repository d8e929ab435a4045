motd: This machine is managed by Salt.
