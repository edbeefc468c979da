apiVersion: apps/v1
kind: Deployment
metadata: {name: watcher, namespace: deadhead}
spec:
  # It is unready while any cluster is away, which must not hold up a new policy.
  strategy: {type: Recreate}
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
      containers:
        - name: watcher
          image: deadhead
          command: [deadhead, watch]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: deadhead, key: redis-password}}}
            - {name: DEADHEAD_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
            - {name: DEADHEAD_POLICY, value: /etc/deadhead/deadhead.yaml}
            - {name: DEADHEAD_HEALTH_HOST, value: 0.0.0.0}
            - {name: DEADHEAD_HEALTH_PORT, value: "9090"}
          ports:
            - {name: http, containerPort: 9090}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 50m, memory: 160Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: policy, mountPath: /etc/deadhead}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: deadhead-policy}}
        - {name: tmp, emptyDir: {}}
