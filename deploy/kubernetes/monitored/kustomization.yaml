# The base, for a cluster with the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - ../../../dashboards
  - pod-monitor.yaml
# Prometheus may take only the monitors and rules that have its label.
labels:
  - pairs:
      release: kube-prometheus-stack
