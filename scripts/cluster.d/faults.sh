# shellcheck shell=bash disable=SC2154
# Faults of a host: power cuts, pauses and lost frames.

network_of() { echo "/proc/$(<"$state/$1.pid")/ns/net"; }

# Succeeds once there is no process left to signal in that namespace.
signal_all() {
  local process found=0
  for process in /proc/[0-9]*; do
    [ "$process/ns/net" -ef "$2" ] || continue
    kill "-$1" "${process#/proc/}" 2>/dev/null && found=1
  done
  ((!found))
}

# The link goes first, so that peers hear nothing of the end; then the disk's cache.
cut_power() {
  local network
  is_running "$1" || return 0
  exec {network}<"$(network_of "$1")"
  ip link delete "$1" 2>/dev/null || true
  signal_all STOP "/proc/self/fd/$network" || true
  end "$1-disk"
  await "the processes of $1 to end" signal_all KILL "/proc/self/fd/$network"
  exec {network}<&-
  umount --lazy "$state/$1/cache"
  rm -f "$state/$1"{.pid,-agent.pid,/paused}
}

kill_host() {
  check_host "$1"
  cut_power "$1"
  report "$1" Unknown
}

cut_all_power() {
  local host
  for host in $(all_hosts); do cut_power "$host"; done
}

pause_host() {
  check_power "$1"
  touch "$state/$1/paused"
  signal_all STOP "$(network_of "$1")" || true
}

wake() {
  [ -f "$state/$1/paused" ] || return 0
  signal_all CONT "$(network_of "$1")" || true
  rm "$state/$1/paused"
}

# Its frames go to a card that nobody has, so neither side is told.
mute() {
  local address=$gateway
  check_power "$1"
  [ "$2" = controller ] || { check_host "$2" && address=$(address_of "$2"); }
  nsenter --net="$(network_of "$1")" ip neighbour replace "$address" lladdr 02:00:00:00:ff:ff dev eth0 nud permanent
}

heal() {
  local host job started=()
  start_api
  for host in $(all_hosts); do
    ! is_running "$host" || nsenter --net="$(network_of "$host")" ip neighbour flush dev eth0 nud permanent
    "$self" --call start_host "$host" &
    started+=($!)
  done
  start_controller
  for job in "${started[@]}"; do wait "$job"; done
}
