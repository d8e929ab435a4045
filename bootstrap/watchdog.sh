# shellcheck shell=sh disable=SC2154
# The root shell of a change over Salt. It runs apart from the minion, carries out the calls that couriers leave on its
# desk, and takes the machine back if they stop coming. It needs nothing of Salt for that.

DESK=/run/provision-watchdog
# What must outlast a reboot, while a run is guarded.
POST=/etc/.provision-watchdog
FETCHED=$MINION_CACHE/provision-upload
BOOT_UNIT=/etc/systemd/system/provision-watchdog-boot.service
BOOT_LINK=/etc/systemd/system/multi-user.target.wants/${BOOT_UNIT##*/}

launch_watchdog() {
  if [ "$(init_system)" = systemd ]; then
    systemctl reset-failed provision-watchdog 2>/dev/null || :
    # systemd 252 garbles a semicolon here when it reloads, and could then not restart this.
    systemd-run --quiet --unit=provision-watchdog -p KillMode=process -p Restart=on-failure \
      /bin/sh -c ". $DESK/library && keep_watch"
  else
    setsid /bin/sh -c ". $DESK/library; keep_watch" </dev/null >/dev/null 2>&1 &
  fi
}

wake_watchdog() {
  (umask 077 && mkdir -p "$DESK/sessions")
  [ -f "$DESK/patience" ] || cp "$POST/library" "$POST/patience" "$DESK/"
  launch_watchdog || :
}

keep_watch() {
  echo $$ >"$DESK/pid"
  # A guarded run that is there already has been through a reboot, or a crash.
  : >"$DESK/recalled"
  read_clock
  worker='' heard=$now
  renew_grace
  while :; do
    read_clock
    if [ -e "$DESK/heard" ]; then rm "$DESK/heard" && heard=$now && renew_grace; fi
    if [ -n "$worker" ] && ! read_process "$worker"; then worker=; fi
    read -r patience <"$DESK/patience"
    if [ $((now - heard)) -ge "$patience" ]; then
      [ -z "$worker" ] || kill_tree "$worker"
      rm -rf "$DESK"/sessions/*
      : >"$DESK/recalled"
      worker='' heard=$now
    fi
    [ -n "$worker" ] || attend
    # Each sleep is a process, which a busy machine feels.
    if [ -n "$worker" ]; then nap=0.3; else nap=0.1; fi
    sleep $nap 2>/dev/null || sleep 1
  done
}

# The time of day may jump.
read_clock() { read -r now _ </proc/uptime && now=${now%.*}; }

attend() {
  if [ -e "$DESK/recalled" ]; then
    rm "$DESK/recalled"
    if holds_run; then
      (set -e && go_back)
      read_clock
      renew_grace
    fi
  fi
  for call in "$DESK"/sessions/*/*.call; do
    if [ -s "$call" ] && [ ! -e "${call%.call}.reply" ]; then
      answer "${call%.call}" </dev/null &
      worker=$!
      return
    fi
  done
  if holds_run; then
    return
  elif has_spare_key; then
    follow_master
  elif rmdir "$DESK/sessions" 2>/dev/null || [ ! -d "$DESK/sessions" ]; then
    rm -rf "$BOOT_LINK" "$BOOT_UNIT" "$DESK"
    exit 0
  fi
}

answer() {
  session=${1%/*}
  # shellcheck disable=SC1090,SC1091
  (
    set -e
    . "$DESK/library"
    . "$1.call"
  ) >"$1.said" 2>&1
  printf '\n@provision end %s\n' $? >>"$1.said"
  : >"$1.call"
  mv "$1.said" "$1.reply"
}

# Sets $guarded, and succeeds if that run is unsettled.
holds_run() {
  [ -d "$RUN_FOLDER" ] && { read -r guarded <"$POST/run"; } 2>/dev/null || return
  # A power cut may have come before the lock had its owner.
  { read -r owner_run _ <"$RUN_FOLDER/owner"; } 2>/dev/null || owner_run=$guarded
  [ "$owner_run" = "$guarded" ]
}

guard_run() {
  [ ! -d "$RUN_FOLDER" ] || fail_busy
  rm -rf "$POST"
  mkdir -m 700 "$POST"
  cp "$DESK/library" "$DESK/patience" "$POST/"
  # The way back needs room too, and a full disk may be why it is taken.
  head -c 2000000 /dev/urandom >"$POST/ballast"
  echo "$1" >"$POST/run"
  if [ "$(init_system)" = systemd ]; then
    printf '%s\n' "$OUR_MARK" '[Service]' 'Type=oneshot' "ExecStart=/bin/sh -c '. $POST/library; wake_watchdog'" >"$BOOT_UNIT"
    mkdir -p "${BOOT_LINK%/*}"
    ln -sf "$BOOT_UNIT" "$BOOT_LINK"
    relabel "$BOOT_UNIT"
    flush "$BOOT_UNIT" "${BOOT_UNIT%/*}" "${BOOT_LINK%/*}"
  fi
  flush "$POST"/* "$POST" /etc
}

# An undo takes the log away, and provision is to learn why the minion was silent.
go_back() {
  holds_run || return 0
  rm -f "$POST/ballast" "$FETCHED"
  [ -e "$RUN_FOLDER/committed" ] || [ -e "$POST/undone" ] || { say undone && say_whole_log 200000; } >"$POST/undone" || :
  flush "$POST/undone" "$POST"
  undo_run "$guarded"
}

# keep_course RUN
keep_course() {
  if ! holds_run || [ "$guarded" != "$1" ]; then
    fail no_answer "the machine has gone back by itself" "run this again; a slow machine needs a longer confirm_timeout"
  fi
}

# For a call that stops the minion, after which nobody can tell it what to do.
go_back_on_failure() { trap '[ $? = 0 ] || : >"$DESK/recalled"' EXIT; }

# A minion that another file leads astray could not report that.
refuse_overruled() {
  option=$(sed -n 's/^@provision overruled //p' "$session"/*.said | head -n 1)
  [ -z "$option" ] || fail machine_taken "other config in $CONFIG on the machine sets $option" "remove that, and try again"
}

# The job that brought this call must return before its minion is stopped.
await_courier() {
  read -r courier <"$DESK/courier"
  tries=100
  while read_process "$courier" && [ $((tries -= 1)) -gt 0 ]; do pause; done
  pause && pause
}

await_jobs() { check jobs "$MINION_CACHE/proc" "$1"; }

# recall_run RUN: the master is about to take the new key back.
recall_run() {
  grep -qsx "$1" "$POST/run" || return 0
  go_back
  ! has_spare_key || ! uses_key new || use_key old
}

# dismiss_watchdog RUN commit|undo: a call that has got here has shown that the master accepts the key in use.
dismiss_watchdog() {
  if ! grep -qsx "$1" "$POST/run"; then
    "$2_run" "$1"
    return
  fi
  if [ "$2" = commit ]; then commit_run "$1"; else go_back; fi
  if [ -f "$POST/undone" ]; then
    cat "$POST/undone"
    # This is the only evidence, so it stays until provision has noted it, and asks for an undo.
    [ "$2" = undo ] || return 0
  fi
  rm -rf "$POST" "$BOOT_LINK" "$BOOT_UNIT"
  flush /etc
  for other in "$DESK"/sessions/*; do [ "$other" = "$session" ] || rm -rf "$other"; done
}

# as_minion COMMAND ARGUMENT...: runs one of the commands of sign_in.py, whose text is in $SIGN_IN.
as_minion() { run_python -c "$SIGN_IN" "$@"; }

# The revocation waits for this word, since a minion that outlived its key would offer it again.
report_stop() { as_minion stopped || :; }

# For a call after which no courier can come.
clear_desk() { rm -rf "$POST" "$DESK"/sessions/*; }

# fetch_served NAME SHA256: the file from the master's file server becomes this call's standard input.
fetch_served() {
  locate_agent "$AGENT"
  launcher=$(installed_minion)
  trap 'rm -f "$FETCHED"' EXIT
  HOME=$ROOTS_HOME "${launcher%/*}/salt-call" --out=quiet cp.get_file "salt://$1" "$FETCHED" saltenv=base || :
  [ -f "$FETCHED" ] || fail agent "the minion can't fetch salt://$1 from the master" \
    "check its free space and the master's file server, or add --set agent.transfer=pull"
  [ "$(sha256sum <"$FETCHED")" = "$2  -" ] || fail bad_digest "what the minion fetched is not what provision served" \
    "check its free space, and try again"
  exec <"$FETCHED"
}
