apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: checkout
  template:
    metadata:
      labels:
        app.kubernetes.io/name: checkout
    spec:
      enableServiceLinks: false
      # Your container's own time to stop, and then up to 12 s for the sidecar's last rewards.
      terminationGracePeriodSeconds: 45
      containers:
        - name: checkout
          image: registry.example.com/checkout:1.0.0
          env:
            - name: AGENT_URL
              value: http://127.0.0.1:6067
            - name: AGENT_BEARER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: stream-agent-serve
                  key: STREAM_AGENT_SERVE__BEARER_TOKEN
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
      initContainers:
        # With this restart policy it starts before your container, and stops after it.
        - name: stream-agent
          restartPolicy: Always
          image: stream-agent
          # Probes and Prometheus come from outside the pod, and cannot reach its loopback.
          args: [serve, /etc/stream-agent/agent.toml, --bind, 0.0.0.0]
          ports:
            - name: agent
              containerPort: 6067
          envFrom:
            - secretRef:
                name: stream-agent-serve
            # A login with the client's ACLs, which are fewer than a worker's.
            - secretRef:
                name: stream-agent-client-kafka
                optional: true
          volumeMounts:
            - name: agent-config
              mountPath: /etc/stream-agent
              readOnly: true
            - name: agent-tls
              mountPath: /etc/kafka-tls
              readOnly: true
          # No readiness probe: it answers without Kafka, so an outage must not unready the pod.
          startupProbe:
            httpGet: { path: /healthz, port: 6067 }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: 6067 }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests: { cpu: 100m, memory: 96Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      # With each container's own, these meet the `restricted` Pod Security level.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: agent-config
          configMap:
            name: stream-agent
        - name: agent-tls
          secret:
            secretName: stream-agent-client-tls
            optional: true
            defaultMode: 288 # 0440
