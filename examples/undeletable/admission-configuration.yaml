# Give this to the API server, from Kubernetes 1.37 on, with --admission-control-config-file.
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ValidatingAdmissionPolicy
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ValidatingAdmissionPolicyConfiguration
      # Where the API server sees the folder `policies`.
      staticManifestsDir: /etc/kubernetes/admission/policies
