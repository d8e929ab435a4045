# shellcheck shell=sh disable=SC2154
# Python packages for the agent. They are made ready beside it, and install_agent puts them in place.

WHEELS=$AGENT-wheels.provision-new

# receive_wheel BYTES NAME
receive_wheel() {
  if [ ! -d "$WHEELS" ]; then
    stage "$AGENT-wheels"
    mkdir -m 700 "$WHEELS"
  fi
  say send
  head -c "$1" >"$WHEELS/$2"
  [ "$(wc -c <"$WHEELS/$2")" -eq "$1" ] || fail machine "can't write all of $2" "check the free space in ${AGENT%/*}"
}

# extend_agent REQUIREMENT...: the text of extend.py is in $EXTEND.
extend_agent() {
  stage "$AGENT-extras"
  wheels=$WHEELS
  [ -d "$wheels" ] || wheels=
  "$(agent_python)" -I -c "$EXTEND" "$AGENT" "$AGENT-extras.provision-new" "$wheels" "$@" ||
    fail extension "pip could not install the extensions" \
      "see what it said; a machine with no internet needs all their wheels in extension_wheels"
  rm -rf "$WHEELS"
  put_file "$EXTENSIONS" 644 "$(printf '%s\n' "$@")"
}
