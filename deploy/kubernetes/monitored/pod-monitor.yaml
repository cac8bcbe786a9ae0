# The job is named NAMESPACE/stream-agent, which the alert rules match.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-agent
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      scrapeTimeout: 10s
