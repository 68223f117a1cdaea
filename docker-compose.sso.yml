# Adds single sign-on to docker-compose.yml. docs/production.md says what to put into .env.

x-nats: &nats
  command: ["nats-server", "-c", "/etc/loopsteer/sso.conf"]
  environment:
    AUTH_PASSWORD: '"${AUTH_PASSWORD:?run loopsteer auth --make-secrets}"'
    AUTH_KEY: '"${AUTH_KEY:?run loopsteer auth --make-secrets}"'

services:
  nats-1: *nats
  nats-2: *nats
  nats-3: *nats

  auth:
    build: { context: ., dockerfile: deploy/Dockerfile }
    read_only: true
    cap_drop: [ALL]
    command: ["auth", "--audience", "${LOOPSTEER_CLIENT_ID:-loopsteer}", "--http-host", "0.0.0.0", "--http-port", "8080"]
    deploy: { replicas: 2 }
    restart: unless-stopped
    depends_on:
      nats-1: { condition: service_healthy }
    environment:
      NATS_URL: nats://nats-1,nats://nats-2,nats://nats-3
      NATS_USER: auth
      NATS_PASSWORD: ${AUTH_PASSWORD:?run loopsteer auth --make-secrets}
      LOOPSTEER_AUTH_SEED: ${LOOPSTEER_AUTH_SEED:?run loopsteer auth --make-secrets}
      LOOPSTEER_ISSUER: ${LOOPSTEER_ISSUER:?give the URL of your identity provider}
      LOOPSTEER_WORKLOADS: ${LOOPSTEER_WORKLOADS:-}
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s

  web:
    environment:
      LOOPSTEER_ISSUER: ${LOOPSTEER_ISSUER:?give the URL of your identity provider}
      LOOPSTEER_CLIENT_ID: ${LOOPSTEER_CLIENT_ID:-loopsteer}
      LOOPSTEER_CLIENT_SECRET: ${LOOPSTEER_CLIENT_SECRET:-}
