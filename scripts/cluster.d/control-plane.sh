# shellcheck shell=bash disable=SC2154
# The network, and Kubernetes itself.

gateway=192.0.2.1
etcd_member=(--data-dir etcd --initial-advertise-peer-urls http://127.0.0.1:2380
  --initial-cluster default=http://127.0.0.1:2380)

api() { curl --fail --silent --cacert "$state/api.crt" --oauth2-bearer "$(<"$state/token")" "https://$gateway$1" "${@:2}"; }

# kubeconfig TOKEN
kubeconfig() {
  cat <<TEXT
apiVersion: v1
kind: Config
current-context: davit
contexts: [{name: davit, context: {cluster: davit, user: davit, namespace: davit}}]
clusters: [{name: davit, cluster: {server: "https://$gateway", certificate-authority-data: "$(base64 -w0 "$state/api.crt")"}}]
users: [{name: davit, user: {token: "$1"}}]
TEXT
}

make_network() {
  ip link set lo up
  ip link add lan type bridge
  # A bridge would otherwise take the address of one of its ports, which come and go.
  ip link set lan address 02:00:00:00:00:01 up
  ip address add "$gateway/24" dev lan
  # In place of kube-proxy: every Service's address leads to whatever listens here on its port.
  ip route add local 10.96.0.0/16 dev lo
}

make_credentials() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=kubernetes \
    -keyout api.key -out api.crt -addext basicConstraints=critical,CA:FALSE \
    -addext "subjectAltName=IP:$gateway,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  openssl rand -hex 16 >token
  echo "$(<token),admin,admin,system:masters" >tokens.csv
  kubeconfig "$(<token)" | install -m 600 /dev/stdin kubeconfig
}

# As GKE does: such a pod is refused unless a quota in its namespace names its class.
limit_critical_pods() {
  cat >admission.yaml <<TEXT
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}]
TEXT
}

start_control_plane() {
  cd "$state" || exit
  make_network
  make_credentials
  limit_critical_pods
  start_api
  kubectl create namespace davit >/dev/null
}

start_api() {
  local follower=(--kubeconfig kubeconfig --secure-port 0 --leader-elect=false)
  ! is_running apiserver || return 0
  cd "$state" || exit
  spawn etcd etcd "${etcd_member[@]}" --unsafe-no-fsync --log-level warn \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  # Aggregator routing sends a webhook's calls to its Service's endpoints, so they reach real pods too.
  spawn apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 \
    --advertise-address "$gateway" --tls-cert-file api.crt --tls-private-key-file api.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged \
    --service-account-issuer "https://$gateway" --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.96.0.0/16 \
    --kubelet-preferred-address-types InternalIP --enable-aggregator-routing \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement --admission-control-config-file admission.yaml \
    --disable-admission-plugins TaintNodesByCondition
  await "the API server" api /readyz
  # Hosts have no kubelet to say that they live, so `kill` and `start` do.
  spawn controller-manager kube-controller-manager "${follower[@]}" --controllers '*,-node-lifecycle-controller' \
    --service-account-private-key-file accounts.key --root-ca-file api.crt --flex-volume-plugin-dir "$state/flex"
  spawn scheduler kube-scheduler "${follower[@]}"
}

kill_api() {
  local part
  for part in apiserver controller-manager scheduler; do end "$part"; done
  # Without fsync, it writes its last changes only on an orderly end.
  ! is_running etcd || kill -TERM "$(<"$state/etcd.pid")"
  await "etcd to end" has_ended etcd
}

save_etcd() { etcdctl --endpoints http://127.0.0.1:2379 snapshot save "$1" &>>"$state/log/etcdctl"; }

restore_etcd() {
  local file
  file=$(realpath --canonicalize-existing "$1")
  kill_api
  cd "$state" || exit
  rm -rf etcd
  etcdctl snapshot restore "$file" "${etcd_member[@]}" &>>log/etcdctl
  start_api
}

apply_schemas() {
  kubectl apply --server-side --force-conflicts --filename "$(deploy_folder)/crds" >/dev/null
  await "the schemas" all_are_established
}

all_are_established() {
  api /apis/apiextensions.k8s.io/v1/customresourcedefinitions |
    jq -e '.items | all(.status.conditions | any(.type == "Established" and .status == "True"))'
}
