# Every key of the policy, each with a typical value. The JSON Schema and the reference take their examples from here,
# and the reference follows this order. To start a policy of your own, run `deadhead init`.
mode: enforce
reload: true
schedule:
  timezone: Europe/Berlin
  windows: ["Mon-Fri 19:00-07:00", Sat-Sun]
  freezes:
    - {from: "2030-12-20", until: "2031-01-04", reason: year end}
protect:
  namespaces: [vault, "prod-*"]
  allowKinds: [Namespace, PersistentVolumeClaim]
  ignoreUnlistable: [secrets, "*.example.com"]
budget:
  shoots: 20
  pods: 5000
  objects: 2000
  per: 6h
  perCluster: {shoots: 5, pods: 1000, objects: 200}
  perOwner: {shoots: 2, pods: 500, objects: 100}

rules:
  - name: previews
    kinds: [Namespace]
    after: 3d
    namespaces: ["preview-*"]
    excludeNamespaces: [preview-shared]
    allowKinds: [Namespace, PersistentVolumeClaim]
    idle: true
    uninstall: true
    hooks: skip
    allowEarly: true
    warnFor: 1d
    approval: true
    budget: 20
    mode: dry-run
    schedule: {windows: [Sat-Sun]}
  - {use: finished-jobs, clusters: ["edge-*"], clusterSelector: env=dev}
  - name: long-running-job-pods
    kinds: [Pod]
    selector: batch.kubernetes.io/job-name
    namespaceSelector: tier=sandbox
    when: object.status.phase == 'Running'
    since: object.status.startTime
    recheck: 10m
    owned: true
    managed: true
    skipHelm: true
    after: 12h
  - {name: empty, kinds: [Namespace], empty: true, after: 7d}
  - {name: unused, kinds: [ConfigMap], namespaces: ["team-*"], unused: true, after: 7d}
  - {name: dead-services, kinds: [Service], dangling: true, after: 7d, budget: {shoots: 0, pods: 0, objects: 10}}
  - {name: builds, kinds: [ConfigMap], selector: build, keepNewest: 3, groupBy: object.metadata.labels.app, after: 1d}

ttl:
  formats: [janitor, kyverno]
  rulesFile: rules.yaml
  includeResources: [deployments, services]
  excludeResources: [events, controllerrevisions, secrets]
  includeNamespaces: ["team-*"]
  excludeNamespaces: [kube-system, monitoring]
  deploymentTimeAnnotation: example.com/deployed-at
  deleteNotification: 1h
  warnFor: 4h
  stuckAfter: 15m
  managed: true
  hooks: skip
  clusters: ["edge-*"]

pods:
  clusters: ["edge-*"]
  stuckAfter: 15m

owners:
  from: ["label:team", "annotation:example.com/owner"]
  rulesFolder: teams
  maxPostpone: 30d
notify:
  consoleUrl: https://deadhead.example.com
  webhookUrlFile: webhook.url
  format: slack
  caFile: company-ca.pem
  events: false
  routes:
    - urlFile: shop.url
      format: teams
      owners: [shop]
      namespaces: ["shop-*"]
      clusters: ["edge-*"]
      topics: [warned, deleted, digest]
      perMinute: 10
  digest: {at: "09:30", timezone: Europe/Berlin}
prices: {currency: EUR, cpu: 25, memory: 3.5, storage: 0.08, loadBalancer: 18, machines: {m5.large: 70}}
retention: {audit: 365d, backups: 30d, backupMegabytes: 1024}
archive: {url: "s3://example-bucket/deadhead"}

clusters:
  edge-1: {kubeconfig: edge.yaml, context: edge-1, labels: {env: dev}, requestsPerSecond: 20}
  default: {}
  hub: {kubeconfig: hub.yaml}
  kcp: {kubeconfig: kcp.yaml}
discover:
  dev:
    mode: enforce
    labels: {env: dev}
    maxClusters: 200
    requestsPerSecond: 20
    gardener: {cluster: hub, namespaces: ["garden-*"], selector: tier=dev}
  capi:
    secrets: {cluster: hub, namespace: fleet, selector: fleet=true, key: value, allow: [proxy-url]}
  eks:
    secrets: {cluster: hub, namespace: argocd, format: argocd}
    login:
      servers: ["https://*.eu-west-1.eks.amazonaws.com"]
      command: [aws-iam-authenticator, token, -i, "{clusterName}"]
  lab: {folder: kubeconfigs}

shoots:
  cluster: hub
  namespaces: [garden-dev, garden-ci]
  maxAge: 3d
  selector: lifetime=short
  warnFor: 1d
  hibernateFor: 2d
  ignoreScheduledWakeUps: true
  approval: true
  allowEarly: true
  stuckAfter: 4h
  rules:
    - {name: production, when: "object.spec.?purpose.orValue('') == 'production'", keep: true}
    - {name: ci, namespaces: [garden-ci], maxAge: 4h, warnFor: 1h, hibernateFor: 0s, approval: false, allowEarly: true}
  kyma:
    brokerUrl: http://kcp-kyma-environment-broker
    tokenUrl: https://login.example.com/oauth2/token
    clientId: deadhead
    clientSecretFile: broker.secret
    scope: broker:write
    lookupTokenFile: runtimes.token
    databaseUrl: postgresql://reader@db:5432/broker?sslmode=require
    databasePasswordFile: database.password
    runtimesCluster: kcp
    runtimesNamespace: kcp-system
    provisionerUrl: http://kcp-provisioner:3000/graphql
    caFile: kyma-ca.pem
    timeout: 1m
seeds:
  cluster: hub
  members: {aws-eu1: edge-1}
  namespaces: [garden]
  syncPeriod: 1m
  threshold: 5m
  conditionType: DeadheadSystemComponentsHealthy
applications:
  cluster: hub
  syncPeriod: 10m
  healthChecks:
    - apiVersion: example.com/v1
      kind: Database
      current: status.phase == 'Ready'
      inProgress: status.phase == 'Creating'
      failed: status.phase == 'Failed'
environments:
  clusters: ["edge-*"]
  namespaces: ["team-*"]
  clusterKinds: [Namespace, ClusterRole]
snow:
  cluster: hub
  namespaces: [default, eksa-system]

watch: {resync: 1h, deadline: 1m}
retries:
  shoot.delete: {attempts: 20, backoff: 10s}
