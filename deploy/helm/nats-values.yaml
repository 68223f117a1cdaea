# Values for NATS's own chart, 1.0 or newer, with the settings of deploy/nats.conf. They expect the
# release `nats`, the Secret `loopsteer`, and accounts.conf in the ConfigMap; see docs/kubernetes.md.

config:
  cluster:
    enabled: true
    replicas: 3
    merge:
      name: loopsteer
      # The chart's own routeURLs would put the password into its ConfigMap.
      routes: [<< $ROUTE_TO_0 >>, << $ROUTE_TO_1 >>, << $ROUTE_TO_2 >>]
      authorization: { user: route, password: << $ROUTE_PASSWORD >> }
      no_advertise: true
      ping_interval: 2s
  jetstream:
    enabled: true
    fileStore:
      pvc: { size: 20Gi }
    merge:
      sync_interval: always
  merge:
    ping_interval: 5s
    accounts$include: accounts.conf

container:
  image: { tag: 2.15.1-alpine }
  env:
    SERVICE_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: SERVICE_PASSWORD } } }
    MIRROR_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: MIRROR_PASSWORD } } }
    OPERATOR_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: OPERATOR_PASSWORD } } }
    AGENT_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: AGENT_PASSWORD } } }
    AUDITOR_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: AUDITOR_PASSWORD } } }
    NOTIFIER_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: NOTIFIER_PASSWORD } } }
    ROUTE_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: ROUTE_PASSWORD } } }
    # The chart sorts these by name, and Kubernetes fills in only a variable that came before.
    ROUTE_TO_0: '"nats://route:$(ROUTE_PASSWORD)@nats-0.nats-headless:6222"'
    ROUTE_TO_1: '"nats://route:$(ROUTE_PASSWORD)@nats-1.nats-headless:6222"'
    ROUTE_TO_2: '"nats://route:$(ROUTE_PASSWORD)@nats-2.nats-headless:6222"'
  merge:
    resources:
      requests: { cpu: "1", memory: 1Gi }
      limits: { memory: 4Gi }
    securityContext: &restricted
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }

reloader:
  merge:
    resources:
      requests: { cpu: 10m, memory: 32Mi }
      limits: { memory: 64Mi }
    securityContext: *restricted

podTemplate:
  topologySpreadConstraints:
    kubernetes.io/hostname: { maxSkew: 1, whenUnsatisfiable: DoNotSchedule }
  merge:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }

natsBox:
  enabled: false
