# A cluster for the Dask Kubernetes operator. Push the image from infra/Dockerfile to a registry of
# yours, and name it below. Then:
#
#     boxnorm certificates secrets
#     kubectl create secret generic boxnorm-tls \
#         --from-file=secrets/{ca.pem,bundle.pem,node.pem,node.env}
#     kubectl create secret generic boxnorm-env --from-env-file=FILE  # AWS_*, MLFLOW_TRACKING_URI
#     kubectl apply -f infra/kubernetes.yaml
#     kubectl port-forward service/boxnorm-scheduler 8786  # submit to tls://localhost:8786
#
# The operator has no certificate, so its autoscaler cannot ask the scheduler. Set `replicas`.
# When that is lowered, the operator deletes workers of its own choice, and fits go on without them.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: boxnorm
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &unprivileged { runAsNonRoot: true, fsGroup: 1000 }
      volumes: &volumes
        - name: tls
          secret: { secretName: boxnorm-tls, defaultMode: 288 } # octal 440
      containers:
        - name: scheduler
          image: &image boxnorm
          # The operator removes no worker until an HTTP port named http-dashboard has answered it.
          # That port has no login, so it serves /health alone.
          args: [scheduler, --dashboard-address, "0.0.0.0:8787"]
          env:
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: '["distributed.http.health"]'
          volumeMounts: &mounts
            - { name: tls, mountPath: /secrets, readOnly: true }
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            tcpSocket: { port: tcp-comm }
            periodSeconds: 10
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: boxnorm
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *unprivileged
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          args:
            - worker
            - tls://boxnorm-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            - --memory-limit=8GiB
          envFrom:
            - secretRef: { name: boxnorm-env }
          volumeMounts: *mounts
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
