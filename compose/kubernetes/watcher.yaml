apiVersion: apps/v1
kind: Deployment
metadata: {name: watcher, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}}
  selector:
    matchLabels: {app: deadhead, component: watcher}
  template:
    metadata:
      labels: {app: deadhead, component: watcher}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: deadhead
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      # A pod with a faulty policy never starts, so the old pods stay.
      initContainers:
        - name: check-policy
          image: deadhead
          command: [deadhead, policy, check, /etc/deadhead/deadhead.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 50m, memory: 160Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/deadhead}
      containers:
        - name: watcher
          image: deadhead
          command: [deadhead, watch]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: deadhead, key: redis-password}}}
            - {name: DEADHEAD_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
            - {name: DEADHEAD_POLICY, value: /etc/deadhead/deadhead.yaml}
            - {name: DEADHEAD_NAMESPACE, value: deadhead}
            - {name: DEADHEAD_HEALTH_HOST, value: 0.0.0.0}
            - {name: DEADHEAD_HEALTH_PORT, value: "9090"}
          ports:
            - {name: http, containerPort: 9090}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          # /readyz fails while any cluster is away, which must not hold up a new policy.
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 50m, memory: 160Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/deadhead}
      volumes:
        - {name: policy, configMap: {name: deadhead-policy}}
        - {name: tmp, emptyDir: {}}
