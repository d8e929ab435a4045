# shellcheck shell=sh disable=SC2154,SC2034
# Has the platform vouch for this machine, for a pass that stands in for a token. $PROFILE and $TAKEOVER are the line's.

# attest PUBLIC_KEY_FILE: the service says when a challenge has gone stale, as after its restart.
attest() {
  for may_repeat in yes yes yes ''; do
    { say profile "$PROFILE" && say url "$URL" && say takeover "$TAKEOVER" && say_file key "$1"; } >"$WORK/asking"
    for errand in challenge attest; do
      stale=
      post "identity/$errand" 300 "$WORK/asking" "$WORK/told"
      # shellcheck disable=SC1091
      . "$WORK/told"
    done
    [ -n "$stale" ] || return 0
  done
}

# answer_challenge CHALLENGE FUNCTION ARGUMENT...: the function prints the proof.
answer_challenge() {
  say challenge "$1" >>"$WORK/asking"
  shift
  if ! "$@" >"$WORK/proof" || [ ! -s "$WORK/proof" ]; then
    fail bad_proof "the platform gave this machine no proof of its identity" "see what was said; identity.fetch or identity.metadata may be wrong"
  fi
  say_file proof "$WORK/proof" >>"$WORK/asking"
}

keep_pass() { printf %s "$1" >"$WORK/pass"; }

# proof_by_command LINE AUDIENCE
proof_by_command() {
  set -- sh -c "$1 \"\$1\"" fetch "$2"
  if have timeout; then timeout 120 "$@"; else "$@"; fi
}

metadata() { curl -q -gsSf --noproxy '*' --connect-timeout 5 -m 20 --retry 3 "$@"; }

# proof_by_aws ROOT
proof_by_aws() {
  session=$(metadata -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 120' "$1/latest/api/token") || return
  printf 'X-aws-ec2-metadata-token: %s\n' "$session" | metadata -H @- "$1/latest/dynamic/instance-identity/rsa2048"
}

# proof_by_gce ROOT AUDIENCE
proof_by_gce() {
  metadata -H 'Metadata-Flavor: Google' \
    "$1/computeMetadata/v1/instance/service-accounts/default/identity?audience=$2&format=full"
}
