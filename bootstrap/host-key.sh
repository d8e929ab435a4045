# shellcheck shell=sh
# Replaces a host key that came in user-data, which anything on the machine can read.

HOST_KEY=/etc/ssh/ssh_host_ed25519_key

# It may still restart sshd. It also reports faults that leave a machine usable, so those are only passed on.
await_cloud_init() {
  if have cloud-init && have timeout; then
    timeout 240 cloud-init status --wait >/dev/null 2>&1 || say cloud_init $?
  fi
}

mint_host_key() {
  rm -f "$HOST_KEY.next" "$HOST_KEY.next.pub"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$HOST_KEY.next"
  flush "$HOST_KEY.next" "$HOST_KEY.next.pub"
  say_file host_key "$HOST_KEY.next.pub"
}

switch_host_key() {
  mv "$HOST_KEY.next" "$HOST_KEY"
  mv "$HOST_KEY.next.pub" "$HOST_KEY.pub"
  relabel "$HOST_KEY" "$HOST_KEY.pub"
  flush "${HOST_KEY%/*}"
  if [ "$(init_system)" = systemd ]; then
    systemctl try-reload-or-restart ssh 2>/dev/null || systemctl try-reload-or-restart sshd
  else
    kill -HUP "$(cat /var/run/sshd.pid)"
  fi
}
