# An agent in any language, with the gateway beside it. Copy this into your agent's own manifest.
# The Secret `my-agent` holds a token of your choice, and the providers' keys.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-agent
spec:
  selector:
    matchLabels: { app: my-agent }
  template:
    metadata:
      labels: { app: my-agent }
    spec:
      terminationGracePeriodSeconds: 120 # for answers that are still streaming
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: my-agent
          env:
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8801/loops/billing-7/v1" }
            - name: OPENAI_API_KEY
              valueFrom: &token
                secretKeyRef: { name: my-agent, key: LOOPSTEER_GATEWAY_TOKEN }
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      # With restartPolicy, Kubernetes 1.29 or newer starts this before the agent and stops it after.
      initContainers:
        - name: gateway
          restartPolicy: Always
          image: loopsteer:0.3.0
          command: [loopsteer]
          args: [gateway, --port, "8801", --cache, /tmp/cache]
          env:
            - name: NATS_URL
              value: nats://nats-0.nats-headless,nats://nats-1.nats-headless,nats://nats-2.nats-headless
            - { name: NATS_USER, value: agent }
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: loopsteer, key: AGENT_PASSWORD }
            - name: LOOPSTEER_GATEWAY_TOKEN
              valueFrom: *token
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: { name: my-agent, key: OPENAI_API_KEY }
            # For spans: - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector:4318" }
          # The gateway listens on the pod's loopback alone, which a kubelet's httpGet cannot reach.
          # It has no readinessProbe, which would take the agent out of service whenever loopsteer is down.
          startupProbe:
            exec: &healthz
              command:
                - python
                - -c
                - |
                  import http.client
                  gateway = http.client.HTTPConnection("127.0.0.1", 8801)
                  gateway.request("GET", "/healthz")
                  assert gateway.getresponse().status == 200
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: *healthz
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext: *restricted
          volumeMounts:
            - { name: gateway-tmp, mountPath: /tmp }
      volumes:
        - { name: gateway-tmp, emptyDir: {} }
