# Written by provision.
# Has this machine's key revoked. With --at-shutdown it does so only while the machine is being switched off.
# shellcheck disable=SC2154
if [ "${1-}" = --at-shutdown ]; then
  systemctl list-jobs --no-legend | grep -Eq ' (poweroff|halt)\.target +start' || exit 0
fi
for pause in 1 2 4 0; do
  script=$(curl -q -fgsSk --pinnedpubkey "$PIN" -m 8 "$URL/v1/leave") && break
  script=
  sleep $pause
done
eval "$script"
exit 75
