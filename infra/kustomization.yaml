# kubectl apply -k infra. Its three secrets come first: see docs/containers.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nilm
resources:
  - kubernetes/prefect.yaml
  - kubernetes/dask.yaml
  - kubernetes/service.yaml
configMapGenerator:
  - name: nilm-settings
    files: [nilm.toml]
images:
  - name: nilm
    newTag: 0.1.0
