apiVersion: apps/v1
kind: Deployment
metadata: {name: flower, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  selector:
    matchLabels: {app: deadhead, component: flower}
  template:
    metadata:
      labels: {app: deadhead, component: flower}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: flower
          image: deadhead
          command: [celery, -A, workers, flower, --address=0.0.0.0, --port=5555, --purge_offline_workers=600]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: deadhead, key: redis-password}}}
            - {name: DEADHEAD_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
            - {name: FLOWER_PASSWORD, valueFrom: {secretKeyRef: {name: deadhead, key: flower-password}}}
            - {name: FLOWER_BASIC_AUTH, value: "admin:$(FLOWER_PASSWORD)"}
          ports:
            - {name: http, containerPort: 5555}
          startupProbe: {httpGet: {path: /healthcheck, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthcheck, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /healthcheck, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: flower, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  selector: {app: deadhead, component: flower}
  ports:
    - {port: 5555}
