# The alerts and dashboards for a cluster with the Prometheus Operator and Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - prometheusrule.yaml
configMapGenerator:
  - name: stream-agent-dashboards
    files:
      - stream-agent-operations.json=grafana/operations.json
      - stream-agent-experiment.json=grafana/experiment.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
