# Three NATS nodes and two loopsteer replicas. Run deploy/make-secrets first.
name: loopsteer

x-nats-environment: &nats-environment
  CLIENT_LISTEN: '"0.0.0.0:4222"'
  ROUTE_LISTEN: '"0.0.0.0:6222"'
  MONITOR_LISTEN: '"127.0.0.1:8222"'
  STORE_DIR: '"/data"'
  ROUTE_1: '"nats://route:${ROUTE_PASSWORD:?run deploy/make-secrets}@nats-1:6222"'
  ROUTE_2: '"nats://route:${ROUTE_PASSWORD:?run deploy/make-secrets}@nats-2:6222"'
  ROUTE_3: '"nats://route:${ROUTE_PASSWORD:?run deploy/make-secrets}@nats-3:6222"'
  ROUTE_PASSWORD: '"${ROUTE_PASSWORD:?run deploy/make-secrets}"'
  SERVICE_PASSWORD: '"${SERVICE_PASSWORD:?run deploy/make-secrets}"'
  MIRROR_PASSWORD: '"${MIRROR_PASSWORD:?run deploy/make-secrets}"'
  OPERATOR_PASSWORD: '"${OPERATOR_PASSWORD:?run deploy/make-secrets}"'
  AGENT_PASSWORD: '"${AGENT_PASSWORD:?run deploy/make-secrets}"'
  AUDITOR_PASSWORD: '"${AUDITOR_PASSWORD:?run deploy/make-secrets}"'
  NOTIFIER_PASSWORD: '"${NOTIFIER_PASSWORD:?run deploy/make-secrets}"'

x-nats: &nats
  image: nats:2.15.1-alpine
  command: ["nats-server", "-c", "/etc/loopsteer/nats.conf"]
  restart: unless-stopped
  healthcheck:
    test: ["CMD", "wget", "-qO-", "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
    interval: 5s
    retries: 12

x-loopsteer: &loopsteer
  build: { context: ., dockerfile: deploy/Dockerfile }
  read_only: true
  volumes: [/tmp] # for the index that questions are answered from
  cap_drop: [ALL]
  depends_on:
    nats-1: { condition: service_healthy }
    nats-2: { condition: service_healthy }
    nats-3: { condition: service_healthy }

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-environment, NODE_NAME: nats-1 }
    ports: ["${PUBLISH_ON:-127.0.0.1}:4222:4222"]
    volumes: ["./deploy:/etc/loopsteer:ro", "nats-1:/data"]

  nats-2:
    <<: *nats
    environment: { <<: *nats-environment, NODE_NAME: nats-2 }
    ports: ["${PUBLISH_ON:-127.0.0.1}:4223:4222"]
    volumes: ["./deploy:/etc/loopsteer:ro", "nats-2:/data"]

  nats-3:
    <<: *nats
    environment: { <<: *nats-environment, NODE_NAME: nats-3 }
    ports: ["${PUBLISH_ON:-127.0.0.1}:4224:4222"]
    volumes: ["./deploy:/etc/loopsteer:ro", "nats-3:/data"]

  service:
    <<: *loopsteer
    command: ["serve", "--stream-replicas", "3", "--http-host", "0.0.0.0", "--http-port", "8080"]
    deploy: { replicas: 2 }
    restart: unless-stopped
    environment:
      NATS_URL: nats://nats-1,nats://nats-2,nats://nats-3
      NATS_USER: service
      NATS_PASSWORD: ${SERVICE_PASSWORD:?run deploy/make-secrets}
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
      start_period: 2m

  # The HTTP API and the console. It has no login of its own: each person brings theirs.
  web:
    <<: *loopsteer
    command: ["web", "--host", "0.0.0.0", "--public-url", "${PUBLIC_URL:-http://localhost:8800}"]
    restart: unless-stopped
    ports: ["${PUBLISH_ON:-127.0.0.1}:8800:8800"]
    environment:
      NATS_URL: nats://nats-1,nats://nats-2,nats://nats-3
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8800/readyz')"]
      interval: 5s

  # Creates the mirror, and exits.
  mirror:
    <<: *loopsteer
    command: ["mirror", "--own-account", "--stream-replicas", "3"]
    restart: on-failure
    depends_on:
      service: { condition: service_healthy }
    environment:
      NATS_URL: nats://nats-1,nats://nats-2,nats://nats-3
      NATS_USER: mirror
      NATS_PASSWORD: ${MIRROR_PASSWORD:?run deploy/make-secrets}

  # Put its receivers into .env as LOOPSTEER_NOTIFY_TO, and pass --profile notify.
  notify:
    <<: *loopsteer
    profiles: [notify]
    command: ["notify", "--js-domain", "mirror"]
    restart: unless-stopped
    depends_on:
      mirror: { condition: service_completed_successfully }
    environment:
      NATS_URL: nats://nats-1,nats://nats-2,nats://nats-3
      NATS_USER: notifier
      NATS_PASSWORD: ${NOTIFIER_PASSWORD:?run deploy/make-secrets}
      LOOPSTEER_NOTIFY_TO: ${LOOPSTEER_NOTIFY_TO:-}
      LOOPSTEER_WEBHOOK_SECRET: ${LOOPSTEER_WEBHOOK_SECRET:?run deploy/make-secrets}

volumes:
  nats-1:
  nats-2:
  nats-3:
