apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  serviceName: redis
  selector:
    matchLabels: {app: deadhead, component: redis}
  template:
    metadata:
      labels: {app: deadhead, component: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: redis:8
          command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, $(REDIS_PASSWORD)]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: deadhead, key: redis-password}}}
            - {name: REDISCLI_AUTH, value: $(REDIS_PASSWORD)}
          workingDir: /data
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe: {tcpSocket: {port: redis}}
          readinessProbe: {exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}, timeoutSeconds: 5}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: redis, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  selector: {app: deadhead, component: redis}
  ports:
    - {port: 6379}
---
# Whoever can write to Redis can lift a pause or a budget. Other systems enqueue through the API.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: redis, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  podSelector:
    matchLabels: {app: deadhead, component: redis}
  ingress:
    - from:
        - podSelector: {matchLabels: {app: deadhead}}
