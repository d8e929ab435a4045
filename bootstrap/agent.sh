# shellcheck shell=sh
# Receives Salt's onedir, tries it, and puts it in place.

# Sets $staging to a new folder beside the destination.
stage_agent() {
  make_folder "${AGENT%/*}"
  stage "$AGENT"
  staging=$AGENT.provision-new
  mkdir -m 700 "$staging"
}

# zstd_by_dpkg BYTES: Debian often has no zstd command, but its dpkg reads that as a package's data,
# in a quarter of gzip's time. Nothing is installed: dpkg-deb only decompresses.
zstd_by_dpkg() {
  {
    printf '!<arch>\n'
    printf '%-16s0           0     0     644     %-10s\140\n%b' debian-binary 4 '2.0\n' control.tar 0 '' data.tar.zst "$1" ''
    cat
  } | dpkg-deb --fsys-tarfile -
}

reads_zstd() { have zstd || [ "$(printf '\50\265\57\375\40\2\21\0\0ok' | zstd_by_dpkg 11 2>/dev/null)" = ok ]; }

# unpack cat|gzip|zstd BYTES FOLDER
unpack() {
  # GNU tar then makes fewer system calls. The umask leaves the same modes, and other tars ignore this.
  export TAR_OPTIONS='--blocking-factor=128 --no-same-owner --no-same-permissions'
  if [ "$1" = cat ]; then
    tar -xf - -C "$3"
  elif have "$1"; then
    "$1" -dc | tar -xf - -C "$3"
  else
    zstd_by_dpkg "$2" | tar -xf - -C "$3"
  fi
}

# receive_agent BYTES SHA256 cat|gzip|zstd DIGEST: unpacks standard input beside the destination.
# SHA256 is of the bytes sent; DIGEST names the agent however it was packed.
receive_agent() {
  stage_agent
  mkfifo "$staging/copy"
  sha256sum <"$staging/copy" >"$staging/sum" &
  say send
  # Whatever happens to tar, every byte is read and summed.
  head -c "$1" | tee "$staging/copy" | {
    unpack "$3" "$1" "$staging" && : >"$staging/unpacked"
    cat >/dev/null
  }
  wait
  read -r sum _ <"$staging/sum" || fail machine "can't write to ${AGENT%/*}" "check its free space"
  [ "$sum" = "$2" ] || fail bad_digest "the agent that arrived is not the one that was verified" \
    "the cache may be damaged: 'provision agent add' or 'agent fetch' mends it"
  [ -e "$staging/unpacked" ] || fail machine "can't unpack the agent in ${AGENT%/*}" "check its free space"
  echo "$4" >"$staging/salt/$AGENT_STAMP"
}

# pull_agent CURL_CONFIG SHOWN_URL MOST_BYTES SHA256: the URL may hold a password, so curl reads it from its input.
pull_agent() {
  stage_agent
  curl_status=0
  http_status=$(printf %s "$1" | curl -q -K - -fsSLg --connect-timeout 15 --speed-limit 1 --speed-time 60 --retry 3 \
    --max-filesize "$3" -w '%{http_code}' -o "$staging/tarball") || curl_status=$?
  case $curl_status:$http_status in
    0:*) code= ;;
    22:429 | 22:5?? | [567]:* | 18:* | 28:* | 35:* | 52:* | 56:*) code=download_unavailable ;;
    *) code=agent ;;
  esac
  [ -z "$code" ] || fail $code "the machine can't download $2" \
    "check that it reaches agent.mirror and has free space, or add --set agent.transfer=push"
  # Only the very bytes that were checked on the admin's side are safe to unpack.
  [ "$(sha256sum <"$staging/tarball")" = "$4  -" ] ||
    fail bad_digest "what the machine downloaded from $2 is not the agent that was verified" \
      "the mirror must have the file whose digest 'provision agent list' shows"
  xz -dc <"$staging/tarball" | tar -xof - --no-same-permissions -C "$staging" ||
    fail machine "can't unpack the agent in ${AGENT%/*}" "check its free space, and that the mirror's file is a .tar.xz"
  [ -d "$staging/salt" ] || fail agent "$2 does not have salt/ at its top" "add --set agent.transfer=push"
  rm -rf "$staging/tarball" "$staging/salt/$AGENT_STAMP"
  echo "$4" >"$staging/salt/$AGENT_STAMP"
}

# The Python of the agent that is about to run: the one just received, or else the installed one.
agent_python() {
  if [ -d "$AGENT.provision-new/salt" ]; then
    echo "$AGENT.provision-new/salt/bin/python3"
  else
    python_of "$(installed_minion)"
  fi
}

# check COMMAND ARGUMENT...: runs one of the commands of checks.py, whose text is in $CHECKS.
check() {
  # shellcheck disable=SC2154
  "$(agent_python)" -I -c "$CHECKS" "$@"
}

try_agent() {
  check trial "$@" || fail agent_wont_run "Salt's agent does not run on this machine" \
    "see what it said; --agent chooses another version"
}

# Other minions on the machine run from the same files, so they wait while those are swapped.
install_agent() {
  neighbours=
  if [ -d "$AGENT.provision-new/salt" ]; then
    neighbours=$(running_minions)
    for neighbour in $neighbours; do suspend_service "$neighbour"; done
    # Packages that salt-pip added belong to the machine, not to the agent.
    for extras in "$AGENT"/extras-*; do
      [ ! -d "$extras" ] || cp -Rp "$extras" "$AGENT.provision-new/salt/"
    done
    displace "$AGENT"
    mv "$AGENT.provision-new/salt" "$AGENT"
    rm -rf "$AGENT.provision-new"
    relabel "$AGENT"
  fi
  for extras in "$AGENT-extras.provision-new"/extras-*; do
    [ -d "$extras" ] || continue
    displace "$AGENT/${extras##*/}"
    mv "$extras" "$AGENT/"
    relabel "$AGENT/${extras##*/}"
  done
  rm -rf "$AGENT-extras.provision-new"
  for neighbour in $neighbours; do
    will_undo resumed "$neighbour"
    start_service "$neighbour"
    say restarted "$neighbour"
  done
}

# A command that is there already is a package's or the admin's.
link_commands() {
  for command in "$@"; do
    link=$(command_folder)/$command
    if [ ! -x "$AGENT/$command" ] || [ "$(readlink -f "$link")" = "$(readlink -f "$AGENT/$command")" ]; then
      continue
    elif [ -e "$link" ]; then
      say kept_command "$link"
    else
      put_link "$link" "$AGENT/$command"
    fi
  done
}

# /usr is read-only on image-based systems.
command_folder() { if [ -w /usr/bin ] || [ ! -d /usr/local/bin ]; then echo /usr/bin; else echo /usr/local/bin; fi; }
