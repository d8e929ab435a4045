# shellcheck shell=sh disable=SC2154
# Installs, swaps or removes Salt's packages within a run. deb.sh and rpm.sh have what differs between the two kinds.
#
# That is no atomic swap. So the files of the old packages are on the machine before the first change, and the way back
# needs no network.

PACKAGES=/var/lib/provision-packages
HOLD=/etc/systemd/system/salt-minion.service.d/provision-hold.conf
HOLD_TEXT='[Unit]
ConditionPathExists=/provision-is-changing-its-packages
'
ENABLING_LINK=/etc/systemd/system/multi-user.target.wants/salt-minion.service

package_kind() {
  if have apt-get && have dpkg-query && [ -s /var/lib/dpkg/status ]; then
    echo deb
  elif have dnf && have rpm; then
    echo rpm
  fi
}

# by_kind FUNCTION ARGUMENT...
by_kind() {
  function=$(package_kind)_$1
  shift
  "$function" "$@"
}

# probe_packages REPOSITORY: a source may hold a password, so only the lines that can be pins are reported.
probe_packages() {
  say package_kind "$(package_kind)"
  [ -n "$(package_kind)" ] || return 0
  by_kind installed | say_lines package
  ! by_kind sources | grep -v '^[[:space:]]*#' | grep -qi salt || say has_salt_source
  ! by_kind sources | grep -v '^[[:space:]]*#' | grep -qF "$1" || say has_repository
  pin_files=0
  by_kind pins
}

# say_pins PATTERN FILE...
say_pins() {
  pattern=$1
  shift
  for file in "$@"; do
    grep -qs salt "$file" || continue
    say pin_file "$file"
    pin_files=$((pin_files + 1))
    grep -niE "$pattern" "$file" | say_lines "pin_$pin_files"
  done
}

tells_of_lock() {
  printf %s "$1" | grep -qE "Could not get lock|(was|is|already) locked by|can't create transaction lock"
}

# Repeats a command while another program holds the package manager's lock. Its status is 75 if that one never lets go.
patiently() {
  read -r seconds <"$PACKAGES/patience"
  deadline=$(($(date +%s) + seconds))
  until output=$("$@" 2>&1 </dev/null); do
    if ! tells_of_lock "$output"; then
      printf '%s\n' "$output"
      return 1
    elif [ "$(date +%s)" -ge "$deadline" ]; then
      printf '%s\n' "$output"
      return 75
    fi
    sleep 2
  done
}

# fail_by_status STATUS MESSAGE HINT: after `patiently`.
fail_by_status() {
  [ "$1" != 75 ] || fail busy "another program holds the lock of the machine's package manager" \
    "try again when that has ended, or raise agent.lock_timeout"
  case $output in
    *'Failed to fetch'* | *'Failed to download'* | *'Cannot download'*) fail download_unavailable "$2" "$3" ;;
    *) fail agent "$2" "$3" ;;
  esac
}

# stage_packages SECONDS: that is how long a lock is waited for.
stage_packages() {
  rm -rf "$PACKAGES"
  will_undo scratch "$PACKAGES"
  mkdir -p "$PACKAGES/old" "$PACKAGES/new"
  echo "$1" >"$PACKAGES/patience"
  by_kind installed >"$PACKAGES/before"
  : >"$PACKAGES/added"
  will_undo added "$PACKAGES"
}

# receive_package BYTES SHA256 old|new NAME
receive_package() {
  say send
  head -c "$1" >"$PACKAGES/$3/$4"
  [ "$(sha256sum <"$PACKAGES/$3/$4")" = "$2  -" ] ||
    fail bad_digest "$4 did not arrive as it was sent" "check the free space in ${PACKAGES%/*}"
}

# fetch_old_packages NAME=VERSION...
fetch_old_packages() {
  by_kind fetch_old "$@" || fail_by_status $? "the machine can't get the packages that it has now, which are its way back: $*" \
    "give it a repository that has them, or put their files in the folder that agent.packages names"
}

# fetch_new_packages NAME=VERSION...
fetch_new_packages() {
  by_kind fetch_new "$@" || fail_by_status $? "the machine can't get $* from its repositories" \
    "see what it said; agent.repository adds a repository, and agent.packages sends the files"
}

# replace_line FILE NUMBER TEXT
replace_line() {
  file=$(readlink -f "$1")
  stage "$file"
  cp -p "$file" "$file.provision-new"
  { head -n $(($2 - 1)) "$file" && printf '%s\n' "$3" && tail -n +$(($2 + 1)) "$file"; } >"$file.provision-new"
  swap_in "$file"
}

# Gets what the new packages need, and sees the lock free, while the minion still runs.
prepare_packages() {
  by_kind prepare || fail_by_status $? "the machine's package manager can't install Salt's packages" \
    "see what it said; a machine with no repository must have what they depend on already"
  [ "$(find "$PACKAGES/old" -type f | wc -l)" -ge "$(wc -l <"$PACKAGES/before")" ] ||
    fail agent "the machine has not got all the packages that are its way back" "put their files in the folder that agent.packages names"
  needed=0
  for size in $(by_kind new_sizes); do needed=$((needed + size)); done
  [ "$(df -Pk /opt/saltstack/salt /opt / 2>/dev/null | sed -n '2s/.* \([0-9][0-9]*\)  *[0-9]*% .*/\1/p')" -gt $needed ] ||
    fail unsupported_machine "the new packages need $((needed / 1024)) MiB beside the old ones, which /opt does not have" "free some space"
  sync
}

keep_copy() {
  if exists "$1"; then stage "$1" && cp -Pp "$1" "$1.provision-new" && swap_in "$1"; else expect "$1"; fi
}

# A package's scripts start the minion, enable it, and make its account.
hold_minion() {
  suspend_neighbours
  will_undo defined "$SERVICE"
  put_file "$HOLD" 644 "$HOLD_TEXT"
  keep_copy "$ENABLING_LINK"
  by_kind config_files | sort -u | while IFS= read -r file; do
    keep_copy "$file"
    expect "$file.dpkg-dist" "$file.dpkg-new" "$file.rpmnew" "$file.rpmsave"
  done
  id salt >/dev/null 2>&1 || will_undo account salt
  # dpkg takes an empty /opt away with the last package that had files there.
  [ ! -d /opt ] || will_undo standing /opt
}

release_minion() {
  rm -f "$HOLD"
  rmdir "${HOLD%/*}" 2>/dev/null || :
  reload_services
}

# change_packages FUNCTION ARGUMENT...
change_packages() {
  reload_services
  flush_run
  will_undo packages "$PACKAGES"
  patiently try_change "$@" || fail_by_status $? "the machine's package manager has failed" "see what it said"
  sync
}

# A lock that was never had leaves nothing to undo, and must not hold the undo up.
try_change() {
  : >"$PACKAGES/touched"
  flush "$PACKAGES"
  ! tried=$(by_kind "$@" 2>&1) || return 0
  ! tells_of_lock "$tried" || rm "$PACKAGES/touched"
  printf '%s\n' "$tried"
  return 1
}

# install_packages VERSION
install_packages() {
  hold_minion
  [ -s "$PACKAGES/before" ] || make_way_for_packages
  change_packages install
  by_kind hold_again
  by_kind installed | grep -qx "salt-minion $1\(-.*\)\{0,1\}" ||
    fail agent "the packages that were installed are not Salt $1" "check the names of the files in agent.packages"
  for extras in "$AGENT.provision-old"/extras-*; do
    [ ! -d "$extras" ] || cp -Rp "$extras" "$AGENT/"
  done
  for command in salt-minion salt-call salt-pip; do report_stale_command "$command" "/usr/bin/$command"; done
}

# A package would merge its tree with an agent's, and overwrite the links to that.
make_way_for_packages() {
  for link in /usr/bin/salt* /usr/local/bin/salt*; do
    case $(readlink "$link") in "$AGENT"/*) displace "$link" ;; esac
  done
  for file in "$(service_file "$SERVICE")" "$(rotation_file "$SERVICE")"; do
    ! grep -qsxF "$OUR_MARK" "$file" || displace "$file"
  done
  exists "$(service_file "$SERVICE")" || rm -f "$ENABLING_LINK"
  make_folder "${AGENT%/*}"
  displace "$AGENT"
}

# remove_packages NAME...: the minion's config stays.
remove_packages() {
  hold_minion
  change_packages remove "$@"
  for file in "$MAIN_CONFIG" "$CONFIG/proxy"; do
    [ ! -f "$file.provision-old" ] || exists "$file" || cp -Pp "$file.provision-old" "$file"
    ! is_noted made "$file.rpmsave" || rm -f "$file.rpmsave"
  done
  for file in /etc/apt/*/provision-salt* /etc/yum.repos.d/provision-salt.repo /etc/pki/rpm-gpg/provision-salt.asc; do
    case $file in *.provision-old) ;; *) [ ! -f "$file" ] || displace "$file" ;; esac
  done
}

# The later steps of the run must never be undone again after this: they would take files from the old packages.
restore_packages() {
  if [ -e "$PACKAGES/touched" ]; then
    # A full disk may be why it goes back.
    rm -rf "$PACKAGES/new"
    mkdir -p "${HOLD%/*}" && printf %s "$HOLD_TEXT" >"$HOLD" && reload_services
    # shellcheck disable=SC2013
    for name in $(grep '^salt' "$PACKAGES/added"); do patiently by_kind tear_out "$name" || return; done
    [ ! -s "$PACKAGES/before" ] || patiently by_kind put_back "$PACKAGES"/old/* || return
    by_kind hold_again
    sync
  fi
  sed '/^packages /,$d' "$RUN_FOLDER/undo" >"$RUN_FOLDER/undo.new" || return
  flush "$RUN_FOLDER/undo.new"
  mv "$RUN_FOLDER/undo.new" "$RUN_FOLDER/undo"
  flush "$RUN_FOLDER"
}

# Undoing any more would mix two Salts. Whichever is there may still give a line to the machine.
give_up_restoring() {
  release_minion
  ! is_noted stopped "$SERVICE" || start_service "$SERVICE" || :
  fail machine "could not restore its packages" "mend its package manager; their files are in $PACKAGES/old"
}

# What came along with Salt stays if something else needs it by now.
remove_added_packages() {
  [ -s "$PACKAGES/added" ] || return 0
  # shellcheck disable=SC2046
  set -- $(grep -v '^salt' "$PACKAGES/added")
  [ $# = 0 ] || by_kind remove "$@" >/dev/null 2>&1 || :
}

remove_account() {
  id "$1" >/dev/null 2>&1 || return 0
  find "$CONFIG" /var/cache/salt /var/log/salt /var/run/salt/ -user "$1" -exec chown -h root:root {} + 2>/dev/null
  userdel "$1" && { groupdel "$1" 2>/dev/null || :; }
}
