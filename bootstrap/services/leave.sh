# Written by provision.
# Has this machine's key revoked. With --at-shutdown it does so only while the machine is being switched off.
# shellcheck disable=SC2154
if [ "${1-}" = --at-shutdown ]; then
  systemctl list-jobs --no-legend | grep -Eq ' (poweroff|halt)\.target +start' || exit 0
fi
script=$(curl -q -gsSk --pinnedpubkey "$PIN" -m 20 --retry 3 --retry-connrefused "$URL/v1/leave") || exit
eval "$script"
exit 75
