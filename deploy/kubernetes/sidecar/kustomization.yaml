# A service with `stream-agent serve` beside it. Copy the sidecar's parts into your own Deployment.
#
#   kubectl create secret generic stream-agent-serve \
#     --from-literal=STREAM_AGENT_SERVE__BEARER_TOKEN=$(openssl rand -hex 32)
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # The workers, whose configuration the sidecar reads too.
  - ../base
  - deployment.yaml
images:
  - name: stream-agent
    newName: registry.example.com/stream-agent
    newTag: 0.2.0
