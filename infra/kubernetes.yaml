# A cluster for the Dask Kubernetes operator. Push the image from infra/Dockerfile to a registry of
# yours, and name it below. Then:
#
#     boxnorm certificates secrets
#     kubectl create secret generic boxnorm-tls \
#         --from-file=secrets/ca.pem --from-file=secrets/node.pem --from-file=secrets/node.env
#     kubectl create secret generic boxnorm-env --from-env-file=FILE  # AWS_*, MLFLOW_TRACKING_URI
#     kubectl apply -f infra/kubernetes.yaml
#     kubectl port-forward service/boxnorm-scheduler 8786  # submit to tls://localhost:8786
#
# The operator has no certificate, so its autoscaler cannot ask the scheduler. Set `replicas`.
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
          args: [scheduler]
          volumeMounts: &mounts
            - { name: tls, mountPath: /secrets, readOnly: true }
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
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
