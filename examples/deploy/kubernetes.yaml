# Serves the models on the volume claim `models`, behind TLS and a token. First:
#   kubectl create secret tls scoring-tls --cert server.pem --key server.key
#   kubectl create secret generic scoring-token --from-file token
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scoring
spec:
  replicas: 2
  selector:
    matchLabels: {app: scoring}
  template:
    metadata:
      labels: {app: scoring}
    spec:
      # A Service called treesmith would otherwise set TREESMITH_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # preStop, the drain, and flushing the telemetry.
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: treesmith
          image: treesmith:latest # Built from the Dockerfile beside this file.
          imagePullPolicy: IfNotPresent
          env:
            - {name: TREESMITH_WORKERS, value: "2"}
            - {name: TREESMITH_THREADS, value: "1"}
            - {name: TREESMITH_TLS_CERT, value: /secrets/tls/tls.crt}
            - {name: TREESMITH_TLS_KEY, value: /secrets/tls/tls.key}
            - {name: TREESMITH_TOKEN_FILE, value: /secrets/token/token}
            # For traces, name your collector:
            # - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://otel-collector:4318"}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: https, containerPort: 8000}
          # The ports open once the models are built. Kubernetes' gRPC probes cannot use TLS;
          # without it, `grpc: {port: 8001}` works as well.
          startupProbe: # Not readiness, which fails while the volume holds no model.
            httpGet: {path: /v2/health/live, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: https, scheme: HTTPS}
          lifecycle:
            preStop: # Time for the Service to stop sending new connections here.
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: token, mountPath: /secrets/token, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models}}
        - {name: tls, secret: {secretName: scoring-tls}}
        - {name: token, secret: {secretName: scoring-token}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: scoring
spec:
  selector: {app: scoring}
  ports:
    - {name: grpc, port: 8001}
    - {name: https, port: 8000}
