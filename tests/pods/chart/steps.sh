# shellcheck shell=bash disable=SC2034,SC2154
# The short story on two workers in namespaces: the chart is installed, serves a mirror, and goes.
# shellcheck source=tests/pods/namespaces/steps.sh
source "$root/tests/pods/namespaces/steps.sh"

steps=(
  the_chart_is_installed_on_two_workers
  kubelets_wait_for_their_turn_to_restart
  nodes_come_online_on_cores_of_their_own
  uninstalling_restores_the_workers
)

the_chart_is_installed_on_two_workers() {
  make_images
  echo 1 >/proc/sys/net/ipv4/ip_forward
  start_worker 1
  start_worker 2
  await holds ".items | length == 2 and all($is_ready)" nodes
  chart install 1 --wait
  await drivers_are_registered
}
