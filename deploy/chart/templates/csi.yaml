{{- if .Values.csi.enabled }}
{{- $sidecars := .Values.csi.sidecars }}
{{- $kubelet := .Values.csi.kubeletDir | clean }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.simplyblock.io
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: davit-csi-controller
  namespace: {{ quote .Release.Namespace }}
spec:
  {{- include "davit.replicas" . | nindent 2 }}
  selector:
    matchLabels: {app: davit-csi-controller}
  template:
    metadata:
      labels: {app: davit-csi-controller}
    spec:
      serviceAccountName: davit-csi-controller
      priorityClassName: system-cluster-critical
      {{- include "davit.pullSecrets" . | nindent 6 }}
      {{- include "davit.controllerPlacement" . | nindent 6 }}
      {{- include "davit.spread" "davit-csi-controller" | nindent 6 }}
      volumes: [{name: socket, emptyDir: {}}]
      containers:
        - name: driver
          {{- include "davit.container" . | nindent 10 }}
          {{- include "davit.unprivileged" . | nindent 10 }}
          command: [davit-csi, controller, --socket=/csi/csi.sock]
          volumeMounts: [{name: socket, mountPath: /csi}]
        {{- $names := list "provisioner" "attacher" "resizer" }}
        {{- if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" }}
        {{- $names = append $names "snapshotter" }}
        {{- end }}
        {{- range $name := $names }}
        {{- with get $sidecars $name }}
        - name: {{ $name }}
          image: {{ quote . }}
          {{- include "davit.unprivileged" $ | nindent 10 }}
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --timeout=60s
            {{- if eq $name "provisioner" }}
            - --extra-create-metadata
            - --default-fstype=ext4
            {{- end }}
          volumeMounts: [{name: socket, mountPath: /csi}]
        {{- end }}
        {{- end }}
---
{{ include "davit.budget" (list . "davit-csi-controller") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: davit-csi-node
  namespace: {{ quote .Release.Namespace }}
spec:
  # No I/O depends on these pods, and a lost worker must not hold the others' upgrade up.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  selector:
    matchLabels: {app: davit-csi-node}
  template:
    metadata:
      labels: {app: davit-csi-node}
    spec:
      serviceAccountName: davit-csi-node
      priorityClassName: system-node-critical
      # The kernel's connections live in the network namespace that made them.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- include "davit.pullSecrets" . | nindent 6 }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.csi.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.csi.tolerations }}
      volumes:
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        - {name: devices, hostPath: {path: /dev}}
        - {name: modules, hostPath: {path: /lib/modules}}
        # Where systemd learns that a mount needs the network.
        - {name: mount-options, hostPath: {path: /run/mount, type: DirectoryOrCreate}}
      containers:
        - name: driver
          {{- include "davit.container" . | nindent 10 }}
          securityContext: {privileged: true}
          command:
            - davit-csi
            - node
            - {{ printf "--socket=%s/plugins/csi.simplyblock.io/csi.sock" $kubelet | quote }}
            - {{ printf "--registration-dir=%s/plugins_registry" $kubelet | quote }}
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          # The default would leave a file in the host's /dev.
          terminationMessagePath: /termination-log
          volumeMounts:
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: mount-options, mountPath: /run/mount}
{{- end }}
