# `corpusmill serve`. Set the image and the model, and create the secret: see docs/guides/infrastructure.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: corpusmill-serve
spec:
  replicas: 2
  strategy:
    # A new pod needs MLflow for its first model, so the old ones stay until it is ready.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: corpusmill-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: corpusmill-serve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 135 # The pause below, and 120 s for the accepted requests.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: registry.invalid/corpusmill-serving
          command: [corpusmill, serve, tickets@champion, --host, 0.0.0.0, --port, "8000"]
          env:
            - name: CORPUSMILL_SERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: corpusmill-serve, key: CORPUSMILL_SERVE_TOKEN}
            - name: OMP_NUM_THREADS # Without a CPU limit, the model would take every core.
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          envFrom:
            - secretRef: {name: corpusmill-serve} # MLFLOW_TRACKING_URI, and MLflow's login.
          ports:
            - {name: http, containerPort: 8000}
          # /health stays at 200 while MLflow is down, so an outage restarts no pod.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # The Service sends requests for a moment longer.
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 2Gi} # Two versions are in memory during a switch.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/mill}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: corpusmill-serve
spec:
  selector: {app.kubernetes.io/name: corpusmill-serve}
  ports:
    - {name: http, port: 8000, targetPort: http}
