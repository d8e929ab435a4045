# shellcheck shell=sh
# Reports what the machine is and what Salt it has. Changes nothing.

probe() {
  say os "$(uname -s)"
  say arch "$(uname -m)"
  [ "$(uname -s)" = Linux ] || return 0
  say libc "$(libc_name)"
  say init "$(init_system)"
  for tool in tar head tee mkfifo sed grep readlink sha256sum gzip curl xz; do
    have $tool || say lacks $tool
  done
  reads_zstd || say lacks zstd
  probe_agent_folder
  probe_destination agent "$AGENT"
  probe_destination config "$CONFIG"
  probe_salt
  probe_identity
  probe_service "$SERVICE" service
  probe_master
  probe_unsettled_run
}

libc_name() {
  for loader in /lib64/ld-linux-x86-64.so.2 /lib/ld-linux-aarch64.so.1 /lib/ld-musl-*; do
    [ -e "$loader" ] || continue
    # Alpine's gcompat answers to glibc's name, but can't run the agent.
    if [ -e /etc/alpine-release ] || [ "${loader#*musl}" != "$loader" ]; then echo musl; else echo glibc; fi
    return
  done
  echo unknown
}

# The free space and mount options of the nearest folder that exists.
probe_destination() (
  folder=$2
  while [ ! -d "${folder:-/}" ]; do folder=${folder%/*}; done
  df -Pk "${folder:-/}" 2>/dev/null | {
    read -r _ && read -r _ _ _ free _ mount || exit 0
    say "$1_free_kib" "$free"
    while read -r _ point _ options _; do
      [ "$point" != "$mount" ] || say "$1_mount" "$options"
    done </proc/mounts
  }
)

# Root runs what is there, and what is there already would be replaced.
probe_agent_folder() (
  say agent_folder "$AGENT"
  [ "$AGENT" != "$USUAL_AGENT" ] || exit 0
  [ -s "$AGENT_POINTER" ] || exists "$AGENT/$AGENT_STAMP" || ! exists "$AGENT" || say agent_folder_taken
  folder=${AGENT%/*}
  while [ -n "$folder" ]; do
    # shellcheck disable=SC2012
    ls -Lldn "$folder" 2>/dev/null | while read -r mode _ owner group _; do
      case $owner:$group:$mode in 0:*:?????-??-* | 0:0:????????-*) ;; *) say agent_folder_open "$folder" ;; esac
    done
    folder=${folder%/*}
  done
)

probe_salt() {
  launcher=$(installed_minion)
  # A package may have been installed over our agent.
  if exists "${launcher:-$AGENT}" && packaged "${launcher:-$AGENT}"; then
    say packaged
  elif [ -f "$AGENT/$AGENT_STAMP" ]; then
    say agent_digest "$(head -c 64 "$AGENT/$AGENT_STAMP")"
  fi
  [ -n "$launcher" ] || return 0
  say launcher "$launcher"
  say_file extension "$EXTENSIONS"
  for file in "$AGENT"/lib/python3*/site-packages/salt/_version.txt; do say_file version "$file"; done
  [ -f "$file" ] || say version "$("$launcher" --version 2>/dev/null | sed -n 's/^[^ ]* \([0-9][^ ]*\).*/\1/p')"
}

# Of other people's config only the id and master are reported: the rest may hold secrets.
probe_identity() {
  say_file public_key "$PKI/minion.pub"
  [ ! -s "$PKI/minion.pem" ] || say private_key
  say_file signing_key "$PKI/master_sign.pub"
  say_file master_key "$PKI/minion_master.pub"
  say_file cached_id "$ID_FILE"
  say_file drop_in "$DROP_IN"
  probe_grains
  foreign_config | while IFS= read -r file; do
    say foreign_file "$file"
    sed -n 's/^id:[[:space:]]*//p' "$file" | say_lines foreign_id
    sed -n 's/^master:[[:space:]]*//p' "$file" | say_lines foreign_master
    ! grep -q '^master_finger' "$file" || say foreign_finger
  done
}

# These are only for the plan to show, and a report has its limits.
say_if_small() {
  [ -f "$2" ] || return 0
  if [ "$(wc -c <"$2")" -le 16384 ]; then say_file "$1" "$2"; else say grains_are_large; fi
}

# Python is needed only if somebody has changed the file.
probe_grains() {
  say_if_small grains_now "$GRAINS"
  say_if_small grains_applied "$APPLIED_GRAINS"
  [ -f "$APPLIED_GRAINS" ] || return 0
  applied=$(sha256sum <"$APPLIED_GRAINS")
  say applied_grains "${applied%% *}"
  [ "$(sha256sum 2>/dev/null <"$GRAINS")" = "$applied" ] ||
    check has_grains "$GRAINS" "$APPLIED_GRAINS" 2>/dev/null || say grains_differ
}
