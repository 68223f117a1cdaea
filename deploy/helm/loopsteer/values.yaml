# docs/kubernetes.md has the steps. NATS is installed apart, with ../nats-values.yaml.

image:
  repository: loopsteer # build deploy/Dockerfile, and push it to a registry of your own
  tag: "" # default: the chart's appVersion
  pullSecrets: []

# An existing Secret with the keys of .env. Each container is given only those that it needs.
secret: loopsteer

nats:
  # Name every node, so that a process can leave one that is cut off.
  url: nats://nats-0.nats-headless,nats://nats-1.nats-headless,nats://nats-2.nats-headless
  streamReplicas: 3
  caSecret: "" # for TLS: a Secret with ca.crt

listen: 0.0.0.0 # "::" on a cluster that has only IPv6

service:
  replicas: 2
  turnRetention: "" # such as 90d. Default: as it is, and at first for good
  # A replica with 100,000 loops awake takes about 400 MB, and more while it builds its index.
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 2Gi }

web:
  enabled: true
  # A login lives in one pod's memory. With more pods, have your ingress keep a browser on one.
  replicas: 1
  # The only address under which it serves more than probes. This one suits `kubectl port-forward`.
  publicUrl: http://localhost:8800
  ingress:
    enabled: false # for the host of publicUrl
    className: ""
    tlsSecret: ""
    annotations: {}
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }

notify:
  enabled: false # needs LOOPSTEER_NOTIFY_TO in the Secret
  replicas: 1
  types: [] # each is a --type
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 256Mi }

auth:
  enabled: false # single sign-on. NATS then also needs ../nats-sso-values.yaml
  replicas: 2
  issuer: ""
  clientId: loopsteer
  groupsClaim: groups
  workloads: [] # each is a --workload
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 256Mi }

mirror:
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 256Mi }

# These go to every pod.
env: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
