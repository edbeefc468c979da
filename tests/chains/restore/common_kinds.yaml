# A Namespace's worth of every common built-in kind, as authors write them. The test fills in the namespace.
- {apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}}]}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: app}, automountServiceAccountToken: true}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {tier: front}}, data: {greeting: héllo}, binaryData: {icon: AAEC}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: frozen}, data: {a: b}, immutable: true}
- {apiVersion: v1, kind: Secret, metadata: {name: login}, data: {password: b3Blbi1zZXNhbWUtMTIz}}
- apiVersion: v1
  kind: Secret
  metadata: {name: token, annotations: {kubernetes.io/service-account.name: app}}
  type: kubernetes.io/service-account-token
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: reader}
  rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: reader}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
  subjects: [{kind: ServiceAccount, name: app}]
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: scratch}
  spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Gi}}}
- {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}}}
- apiVersion: v1
  kind: Service
  metadata: {name: edge}
  spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 443}]}
- {apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {ports: [{port: 5432}]}}
- {apiVersion: v1, kind: Endpoints, metadata: {name: outside}, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 5432}]}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: bare}
  spec: {serviceAccountName: app, containers: &containers [{name: app, image: "app:1"}]}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    replicas: 2
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: {containers: [{name: app, image: "app:1", env: [{name: PASSWORD, value: an-inline-password}]}]}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    serviceName: db
    selector: {matchLabels: {app: db}}
    template: {metadata: {labels: {app: db}}, spec: {containers: *containers}}
    volumeClaimTemplates:
      - metadata: {name: data}
        spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Gi}}}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent}
  spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}}, spec: {containers: *containers}}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: plain}
  spec: {selector: {matchLabels: {app: plain}}, template: {metadata: {labels: {app: plain}}, spec: {containers: *containers}}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: migrate}
  spec: &job {template: {spec: {restartPolicy: Never, containers: *containers}}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: yearly}, spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: *job}}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: web}
  spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress]}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: web}
  spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}, spec: {leaseDurationSeconds: 15}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: modest}, spec: {hard: {pods: "50", configmaps: "50"}}}
