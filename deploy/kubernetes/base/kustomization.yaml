apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: stream-agent
    includeSelectors: true
resources:
  - deployment.yaml
  - disruption-budget.yaml
# The name gets a hash of the file, so a change to it restarts the workers one at a time.
configMapGenerator:
  - name: stream-agent
    files: [agent.toml]
images:
  - name: stream-agent
    newName: registry.example.com/stream-agent
    newTag: 0.2.0
