# shellcheck shell=sh disable=SC2154
# Python packages for the agent. They are made ready beside it, and install_agent puts them in place.

# receive_wheel BYTES NAME
receive_wheel() {
  wheels=$AGENT-wheels.provision-new
  if [ ! -d "$wheels" ]; then
    make_folder "${AGENT%/*}"
    stage "$AGENT-wheels"
    mkdir -m 700 "$wheels"
  fi
  say send
  head -c "$1" >"$wheels/$2"
  [ "$(wc -c <"$wheels/$2")" -eq "$1" ] || fail machine "can't write all of $2" "check the free space in ${AGENT%/*}"
}

# extend_agent REQUIREMENT...: the text of extend.py is in $EXTEND.
extend_agent() {
  stage "$AGENT-extras"
  wheels=$AGENT-wheels.provision-new
  [ -d "$wheels" ] || wheels=
  run_python -c "$EXTEND" "$AGENT" "$AGENT-extras.provision-new" "$wheels" "$@" ||
    fail extension "pip could not install the extensions" \
      "see what it said; a machine with no internet needs all their wheels in extension_wheels"
  rm -rf "$AGENT-wheels.provision-new"
  put_file "$EXTENSIONS" 644 "$(printf '%s\n' "$@")"
}
