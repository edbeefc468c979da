apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}}
  selector:
    matchLabels: {app: deadhead, component: api}
  template:
    metadata:
      labels: {app: deadhead, component: api}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      # A pod with a faulty policy never starts, so the old pods stay.
      initContainers:
        - name: check-policy
          image: deadhead
          command: [deadhead, policy, check, /etc/deadhead/deadhead.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/deadhead}
            - {name: tokens, mountPath: /etc/deadhead-api}
      containers:
        - name: api
          image: deadhead
          command: [deadhead, api, --host=0.0.0.0, --port=8080]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: deadhead, key: redis-password}}}
            - {name: DEADHEAD_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
            - {name: DEADHEAD_POLICY, value: /etc/deadhead/deadhead.yaml}
            - {name: DEADHEAD_NAMESPACE, value: deadhead}
            - {name: DEADHEAD_API_TOKENS_FILE, value: /etc/deadhead-api/tokens.yaml}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: {tcpSocket: {port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {tcpSocket: {port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/deadhead}
            - {name: tokens, mountPath: /etc/deadhead-api}
      volumes:
        - {name: policy, configMap: {name: deadhead-policy}}
        - {name: tokens, secret: {secretName: deadhead, items: [{key: api-tokens.yaml, path: tokens.yaml}]}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: api, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  selector: {app: deadhead, component: api}
  ports:
    - {port: 8080}
