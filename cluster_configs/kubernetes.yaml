# Workers as pods, through the Dask operator; needs the `kubernetes` extra.
# The options are dask_kubernetes.operator.KubeCluster's. The image must hold the driver's version of bigclust.
kind: kubernetes
options:
  name: bigclust
  namespace: default
  image: your-registry/bigclust:0.2.0
  n_workers: 2
  resources:
    requests: {cpu: "4", memory: 16Gi}
    limits: {cpu: "4", memory: 16Gi}
adapt: {minimum: 2, maximum: 20}
