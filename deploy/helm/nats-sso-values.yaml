# Goes on top of nats-values.yaml, and adds what deploy/sso.conf does.

config:
  merge:
    max_control_line: << 64KB >>
    authorization:
      timeout: 3
      users: [{ user: auth, password: << $AUTH_PASSWORD >> }]
      auth_callout:
        issuer: << $AUTH_KEY >>
        # List every user of accounts.conf here.
        auth_users: [auth, service, mirror, operator, agent, auditor, notifier]

container:
  env:
    AUTH_PASSWORD: { valueFrom: { secretKeyRef: { name: loopsteer, key: AUTH_PASSWORD } } }
    AUTH_KEY: { valueFrom: { secretKeyRef: { name: loopsteer, key: AUTH_KEY } } }
