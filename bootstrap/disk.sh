# shellcheck shell=sh
# Gets what was written onto the disk, so that a power cut loses nothing that a later step relies on.

# flush FILE...: an old sync takes no file, and flushes all.
flush() { sync "$@" 2>/dev/null || :; }

# Flushes, once each, the file systems that hold the paths on standard input, or held them.
flush_disks() {
  if ! have stat || ! sync -f /proc 2>/dev/null; then
    sync
    return
  fi
  set --
  while IFS= read -r folder; do
    folder=${folder%/*}
    while [ ! -d "$folder/" ]; do folder=${folder%/*}; done
    set -- "$@" "$folder/"
  done
  flushed=
  stat -c '%d %n' "$@" | while read -r device folder; do
    case "$flushed " in *" $device "*) continue ;; esac
    flushed="$flushed $device"
    sync -f "$folder" || fail machine "can't write to the disk that holds $folder" "check its free space and its health"
  done
}

# replace_file PATH TEXT: in one step, outside any run. An old file keeps its mode and owner.
replace_file() {
  [ ! -f "$1" ] || cp -p "$1" "$1.provision-new" || return
  printf %s "$2" >"$1.provision-new" || return
  flush "$1.provision-new"
  mv "$1.provision-new" "$1"
  flush "${1%/*}"
}
