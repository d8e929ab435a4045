# shellcheck shell=sh disable=SC2154
# Receives Salt's onedir, tries it, and puts it in place.

# Sets $staging to a new folder beside the destination.
stage_agent() {
  [ "$AGENT" = "$USUAL_AGENT" ] || [ -s "$AGENT_POINTER" ] || put_file "$AGENT_POINTER" 644 "$AGENT
"
  make_folder "${AGENT%/*}"
  stage "$AGENT"
  staging=$AGENT.provision-new
  mkdir -m 700 "$staging"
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

# After a delta, which has the script. It says `reused` only if the new agent is whole.
reuse_files() { "$AGENT/bin/python3" -I -S -B -X utf8 "$staging/reuse.py" "$AGENT" "$staging" </dev/null || :; }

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

# run_python ARGUMENT...: with the agent that is about to run, the one just received or else the installed one.
run_python() {
  python=$AGENT.provision-new/salt/bin/python3
  [ -d "$AGENT.provision-new/salt" ] || python=$(python_of "$(installed_minion)") || return
  # sudo may have kept the login's home, where relenv would make a folder.
  HOME=$ROOTS_HOME "$python" -I "$@"
}

# check COMMAND ARGUMENT...: runs one of the commands of checks.py, whose text is in $CHECKS.
check() { run_python -c "$CHECKS" "$@"; }

try_agent() {
  for folder in "$ROOTS_HOME/.local" "$ROOTS_HOME/.local/relenv"; do exists "$folder" || will_undo folder "$folder"; done
  # An empty file runs as a script that does nothing, so its status is not enough.
  if tried=$(check trial "$@" 2>&1) && [ "${tried#*@provision version }" != "$tried" ]; then
    printf '%s\n' "$tried"
  else
    fail_to_run "$tried" agent_wont_run "Salt's agent does not run on this machine" \
      "see what it said; --agent chooses another version, and --reinstall replaces an agent that is damaged"
  fi
}

# verify_agent BYTES: holds the installed agent to the manifest on standard input, which may be empty. Changes nothing.
verify_agent() {
  say send
  head -c "$1" | {
    (cd "$AGENT" && sha256sum -c) 2>/dev/null || :
    cat >/dev/null
  } | sed -n 's/: FAILED.*//p' | say_lines differs
  HOME=$ROOTS_HOME "$AGENT/bin/python3" -I -B -c "$CHECKS" load </dev/null 2>/dev/null || :
}

# What is taken for damage may be the admin's work.
keep_edits() {
  kept=$AGENT-edits-$(date -u +%Y%m%dT%H%M%SZ)-$$
  expect "$kept"
  check edits "$AGENT" "$kept"
  [ ! -d "$kept" ] || say edits "$kept"
}

# Other minions on the machine run from the same files, so they wait until install_agent has ended.
suspend_neighbours() {
  for neighbour in $(running_minions); do
    suspend_service "$neighbour"
    neighbours="${neighbours-} $neighbour"
  done
}

install_agent() {
  if [ -d "$AGENT.provision-new/salt" ]; then
    suspend_neighbours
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
  for neighbour in ${neighbours-}; do
    will_undo resumed "$neighbour"
    start_service "$neighbour"
    say restarted "$neighbour"
  done
  neighbours=
}

# A command that is there already is a package's or the admin's.
link_commands() {
  for command in "$@"; do
    [ -x "$AGENT/$command" ] || continue
    link_command "$command"
    report_stale_command "$command" "$AGENT/$command"
  done
}

# report_stale_command NAME PATH: says where root would find another program of that name.
report_stale_command() {
  for folder in /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin; do
    [ ! -e "$folder/$1" ] || [ "$(readlink -f "$folder/$1")" = "$(readlink -f "$2")" ] || say kept_command "$folder/$1"
  done
}

# /usr is read-only on image-based systems, where /usr/local may not be. To BusyBox's `test`, root can write anywhere.
link_command() {
  for link in "/usr/bin/$1" "/usr/local/bin/$1"; do
    if [ -e "$link" ]; then
      return
    elif [ -d "${link%/*}" ] && touch "${link%/*}" 2>/dev/null; then
      put_link "$link" "$AGENT/$1"
      return
    fi
  done
  say unlinked "$1"
}

rotation_file() { echo "/etc/logrotate.d/provision-$1"; }

# rotate_logs SERVICE LOG...: logrotate refuses a log that is listed twice, so any other rule for Salt's logs wins.
rotate_logs() {
  file=$(rotation_file "$1")
  shift
  ! exists "$file" || return 0
  for rule in /etc/logrotate.conf /etc/logrotate.d/*; do
    case $rule in "$(rotation_file '')"*) ;; *) ! grep -qs '^[^#]*/var/log/salt' "$rule" || return 0 ;; esac
  done
  put_file "$file" 644 "$OUR_MARK
$* {
weekly
rotate 7
compress
missingok
notifempty
create
}
"
}
