apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-agent
spec:
  maxUnavailable: 1
  # Workers that wait for Kafka are not ready, and must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-agent
