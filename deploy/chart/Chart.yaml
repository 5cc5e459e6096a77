apiVersion: v2
name: davit
description: NVMe/TCP volumes from your workers' drives
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">= 1.31.0-0"
