# shellcheck shell=bash disable=SC2154
# Hosts. Each has a network, a disk at /var/lib and a boot id of its own, and none of this
# machine's devices or pages.

address_of() { echo "192.0.2.$((10 + ${1#host}))"; }

check_host() { [[ ${1:-} =~ ^host[0-9]+$ && -d $state/$1 ]] || die "there is no host '${1:-}'"; }

check_power() {
  check_host "$1"
  is_running "$1" || die "$1 has no power; run scripts/cluster start $1"
}

make_host() {
  mkdir -p "$state/$1/cache"
  truncate --size 1T "$state/$1/disk.img"
  mkfs.ext4 -q -b 4096 -T largefile4 -J size=32 -O sparse_super2,^resize_inode \
    -E lazy_journal_init=1,num_backup_sb=0 "$state/$1/disk.img"
  register "$1"
}

register() {
  api /api/v1/nodes -o /dev/null --json @- <<TEXT
{"metadata": {"name": "$1", "labels": {"kubernetes.io/hostname": "$1", "kubernetes.io/os": "linux"}}}
TEXT
}

# report HOST READY
report() {
  api "/api/v1/nodes/$1/status" -o /dev/null -X PATCH -H 'Content-Type: application/merge-patch+json' -d @- <<TEXT
{"status": {
  "addresses": [{"type": "InternalIP", "address": "$(address_of "$1")"}, {"type": "Hostname", "address": "$1"}],
  "conditions": [{"type": "Ready", "status": "$2", "lastTransitionTime": "$(date -u +%FT%TZ)"}],
  "capacity": {"cpu": "$(nproc)", "memory": "8Gi", "pods": "110"},
  "allocatable": {"cpu": "$(nproc)", "memory": "8Gi", "pods": "110"},
  "nodeInfo": {"bootID": "$(<"$state/$1/boot_id")"}}}
TEXT
}

start_host() {
  check_host "$1"
  wake "$1"
  ! is_running "$1-agent" || return 0
  if ! is_running "$1"; then
    spawn "$1-disk" volatile-disk "$state/$1/disk.img" "$state/$1/cache"
    await "the disk of $1" test -f "$state/$1/cache/disk"
    cat /proc/sys/kernel/random/uuid >"$state/$1/boot_id"
    rm -f "$state/$1/booted"
    spawn "$1" unshare --net --mount --uts --ipc "$self" --call boot "$1"
    await "$1 to boot" test -f "$state/$1/booted"
  fi
  # Nothing can listen on port 0, so the agent finds no instance role.
  spawn "$1-agent" "$self" --call on_host "$1" env AWS_METADATA_ENDPOINT=http://127.0.0.1:0 \
    /run/bin/davit agent --config /run/host/agent.yaml \
    --socket /run/host/agent.sock --listen 0.0.0.0:50001
  await "the agent of $1" curl --fail --insecure --max-time 1 "https://$(address_of "$1"):50001/healthz"
  report "$1" True
}

boot() {
  local folder=$state/$1 disk
  cd / || exit
  hostname "$1"
  ip link set lo up
  ip link add eth0 address "$(printf '02:00:00:00:01:%02x' "${1#host}")" type veth peer name "$1" netns 1
  nsenter --target 1 --net ip link set "$1" master lan up
  ip address add "$(address_of "$1")/24" dev eth0
  ip link set eth0 up
  ip route add default via "$gateway"

  mount -t tmpfs run /run
  mkdir /run/{backups,bin,dev,disk,host,tls}
  mkdir -p "$state/backups"
  mount --bind "$state/backups" /run/backups
  mount --bind "$state/bin" /run/bin
  mount --bind "$state/tls" /run/tls
  mount --bind "$folder" /run/host
  cat >/run/host/agent.yaml <<TEXT
tls: {certificate: /run/tls/tls.crt, key: /run/tls/tls.key, clientCa: /run/tls/ca.crt}
deviceFileFolders: [/var/lib/davit-drives]
backupFolder: /run/backups
TEXT
  disk=$(losetup --find --show --sector-size 4096 "$folder/cache/disk")
  mount -t ext4 -o noinit_itable,errors=remount-ro,no_prefetch_block_bitmaps "$disk" /run/disk
  # It then goes with its last mount.
  losetup --detach "$disk"
  mkdir -p /run/disk/davit-drives
  hide_this_machine
  mount --bind /run/host/boot_id /proc/sys/kernel/random/boot_id
  mount --move /run/disk /var/lib
  # SPDK keeps its locks here.
  mount -t tmpfs locks /var/tmp
  touch /run/host/booted
  exec sleep infinity
}

hide_this_machine() {
  local device hidden
  for device in null zero random urandom; do
    touch "/run/dev/$device"
    mount --bind "/dev/$device" "/run/dev/$device"
  done
  ln -s /proc/self/fd /run/dev/fd
  mkdir /run/dev/shm
  mount --rbind /run/dev /dev
  mount --bind -o ro /proc/sys /proc/sys
  # A new sysfs shows this host's interfaces.
  umount --recursive --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  for hidden in /sys/bus/pci /sys/class/{nvme,block} /sys/block /sys/dev/block; do
    [ ! -d "$hidden" ] || mount -t tmpfs -o ro none "$hidden"
  done
}

on_host() {
  check_power "$1"
  (($# > 1)) || usage
  export PATH=/run/bin:$PATH DAVIT_SOCKET=/run/host/agent.sock
  exec nsenter --target "$(<"$state/$1.pid")" --net --mount --uts --ipc \
    setpriv --bounding-set=-all,+ipc_lock --inh-caps=-all "${@:2}"
}
