# Not a StatefulSet: all state is in Kafka, and any worker can take any partition.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-agent
spec:
  replicas: 2
  # A bad configuration or unreadable state stops a new worker before an old one is removed.
  minReadySeconds: 15
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM a worker commits, stores its snapshots and leaves the group: 20 s at worst.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stream-agent
      containers:
        - name: worker
          image: stream-agent
          args: [run, /etc/stream-agent/agent.toml]
          ports:
            - name: http
              containerPort: 6066
          envFrom:
            - secretRef:
                name: stream-agent-kafka
                optional: true
          volumeMounts:
            - name: config
              mountPath: /etc/stream-agent
              readOnly: true
            - name: tls
              mountPath: /etc/kafka-tls
              readOnly: true
          # /healthz answers without Kafka and all through a recovery, so neither gets a pod killed.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # No CPU limit: a worker uses one core at most, and throttling would delay its heartbeats.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      volumes:
        - name: config
          configMap:
            name: stream-agent
        - name: tls
          secret:
            secretName: stream-agent-tls
            optional: true
            defaultMode: 288 # 0440
