apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  # No `replicas`, so that applying this again does not undo `kubectl scale` or the autoscaler.
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}}
  selector:
    matchLabels: {app: deadhead, component: worker}
  template:
    metadata:
      labels: {app: deadhead, component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: deadhead
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      terminationGracePeriodSeconds: 120
      # A pod with a faulty policy never starts, so the old pods stay.
      initContainers:
        - name: check-policy
          image: deadhead
          command: [deadhead, policy, check, /etc/deadhead/deadhead.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/deadhead}
      containers:
        - name: worker
          image: deadhead
          command: [celery, -A, workers, --quiet, worker]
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
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/deadhead}
      volumes:
        - {name: policy, configMap: {name: deadhead-policy}}
        - {name: tmp, emptyDir: {}}
