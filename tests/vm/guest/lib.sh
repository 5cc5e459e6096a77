# shellcheck shell=bash
# What the guest's scripts share.
set -Eeuo pipefail
shopt -s inherit_errexit
[[ $(</proc/sys/kernel/hostname) == davit-vm ]] || { echo "This runs only in tests/vm/boot" >&2 && exit 2; }

# The package's scripts bring no loose programs.
if [[ -d /share/bin ]]; then
  mkdir /run/bin
  cp /share/bin/davit* /run/bin
  export PATH=/run/bin:$PATH DAVIT_SOCKET=/run/agent.sock
fi
state=/run/state
host_id=6f1d0c52-7c1e-4b0a-9d55-3a8e2b94c7d1

report() {
  echo "FAILED at $1: $2"
  tail -n 30 /run/agent.log "$state"/nodes/*/sidecar.log || true
  dmesg | tail -n 15
} >&2
trap 'report "${BASH_SOURCE[0]##*/}:$LINENO" "$BASH_COMMAND"' ERR

say() { echo "[${SECONDS}s] $*"; }

await() {
  local deadline=$((SECONDS + 90))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || { "$@" && return; } || return 1
    sleep 0.2
  done
}

start_agent() {
  # Nothing can listen on port 0, so the agent finds no cloud credentials.
  AWS_METADATA_ENDPOINT=http://127.0.0.1:0 davit agent --state-dir "$state" 2>>/run/agent.log &
  agent=$!
  await davit task list
}

kill_agent() {
  kill -9 "$agent"
  wait "$agent" 2>/dev/null || true
}

# holds FILTER ARGUMENT...: what davit prints for the arguments satisfies the jq filter.
holds() {
  local answer
  answer=$(davit --json "${@:2}")
  jq -e "$1" <<<"$answer" >/dev/null || { echo "not $1: $answer" >&2 && return 1; }
}

# refused CODE TEXT ARGUMENT...
refused() {
  local problem
  problem=$(! davit --json "${@:3}" 2>&1)
  [[ $problem == *"\"code\": \"$1\""* && $problem == *"$2"* ]] || { echo "not $1: $problem" >&2 && return 1; }
}

# fails TEXT COMMAND...
fails() {
  local said
  said=$(! "${@:2}" 2>&1)
  [[ $said == *"$1"* ]] || { echo "not $1: $said" >&2 && return 1; }
}

add() { davit node apply n1 --max-subsystem-count 4 "$@" >/dev/null; }
sidecar() { davit --json node show n1 | jq -e .pid; }
pages() { cat "/sys/devices/system/node/node$1/hugepages/hugepages-2048kB/${2:-nr}_hugepages"; }
driver() { basename "$(readlink "/sys/bus/pci/devices/0000:$1:00.0/driver")"; }
fingerprint() { head -c 2M "$(drive path "$1")" | cksum; }

# All that a node changes on its host.
host_state() {
  grep . /sys/devices/system/node/node*/hugepages/*/{nr,surplus}_hugepages /sys/bus/pci/devices/*/driver_override
  find /sys/bus/pci/drivers -name '0000:*' | sort
  grep hugetlbfs /proc/mounts || true
  find /run/davit/bindings /run/davit/pages-* -name '*[0-9]*' 2>/dev/null || true
}

device_of() {
  local file
  file=$(grep -lx "$1" /sys/block/nvme*/uuid | grep -v 'c[0-9]*n') || return
  file=${file%/uuid}
  ls "/dev/${file##*/}"
}

# Connects the kernel's initiator to a volume, and prints its device.
connect() {
  local nqn uuid
  read -r nqn uuid < <(davit --json volume show "$1" | jq -r '.nqn + " " + .uuid')
  modprobe nvme-tcp
  nvme connect -t tcp -a 127.0.0.1 -s 4420 -n "$nqn" --nr-io-queues 1 --reconnect-delay 1 \
    --hostid "$host_id" --hostnqn "nqn.2014-08.org.nvmexpress:uuid:$host_id" >/dev/null
  await device_of "$uuid"
  device_of "$uuid"
}

disconnect() { nvme disconnect-all >/dev/null; }

# Writes or checks a pattern that depends on the name.
pattern() { head -c 1M < <(yes "$1" || true); }
stamp() { pattern "$2" | dd of="$1" bs=1M iflag=fullblock oflag=direct conv=fsync status=none; }
has_stamp() { dd if="$1" bs=1M count=1 iflag=direct status=none | cmp - <(pattern "$2"); }

libraries_work() {
  /share/bin/vm-tests --ignored --exact in_guest::a_drive_is_taken_and_the_host_is_left_as_it_was >/run/libraries.log || cat /run/libraries.log
  grep -q '1 passed' /run/libraries.log
}
