apiVersion: v2
name: deadhead
description: Event-driven clean-up and care for Kubernetes fleets
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
