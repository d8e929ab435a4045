# shellcheck shell=sh
# The user's own files and commands.

# receive_file BYTES MODE PATH NAME: writes standard input to PATH, or to NAME in it if it is a folder.
receive_file() {
  path=$3
  case $path in */) path=$path$4 ;; *) [ ! -d "$path" ] || path=$path/$4 ;; esac
  [ ! -L "$path" ] || path=$(readlink -f "$path")
  ! exists "$path" || [ -f "$path" ] || fail machine "$path is not a file" "correct file_map"
  [ -z "${path%/*}" ] || make_folder "${path%/*}"
  stage "$path"
  (umask 077 && : >"$path.provision-new")
  say send
  head -c "$1" >"$path.provision-new"
  [ "$(wc -c <"$path.provision-new")" -eq "$1" ] || fail machine "can't write all of $path" "check its free space"
  chmod "$2" "$path.provision-new"
  swap_in "$path"
}

# run_line TEXT: the text is in no process's arguments. Its output goes to a file, since a daemon
# that it starts would hold a pipe open.
run_line() {
  output=/etc/.provision-output-$$
  (umask 077 && : >"$output")
  # shellcheck disable=SC2094
  exec 3>"$output" 4<"$output"
  rm "$output"
  # shellcheck disable=SC2016
  (unset LC_ALL && cd ~root && PROVISION_LINE=$1 exec sh -c 'eval "unset PROVISION_LINE; $PROVISION_LINE"') \
    >&3 2>&3 3>&- 4<&- && line_status=0 || line_status=$?
  [ "$line_status" = 0 ] || say exit_status "$line_status"
  tail -c 4000 <&4 | tail -n 20 | say_lines output
}

# run_states TEXT: the same for a line that prints the result of a state run, which is sent if it fails.
run_states() {
  run_line "exec >$RUN_FOLDER/result; $1"
  [ "$line_status" = 0 ] || { say_all result <"$RUN_FOLDER/result" 2>/dev/null | head -c 6000000 && echo; }
  rm "$RUN_FOLDER/result"
}

# It waits a moment, so that this call can still answer.
shut_down() {
  have poweroff || have shutdown || fail machine "it has no poweroff command" "shut it down by hand"
  (trap '' HUP && sleep 2 && { poweroff || shutdown -h now; }) </dev/null >/dev/null 2>&1 &
}
