# Only the guard may write its registration, its admission policy and that policy's binding.
# The API server reads this from its own disk. Applied with kubectl, it would protect nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-guard.static.k8s.io
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
  matchConditions:
    # List each --registration that you use. request.name would be empty when a whole collection is deleted.
    - name: is-the-guards
      expression: '(object != null ? object : oldObject).metadata.name in ["node-readiness-guard"]'
    # Storage migration and key rotation write each object back as it is.
    - name: changes-it
      expression: object != oldObject
  validations:
    # The first is the user in the guard's kubeconfig. The garbage collector removes the policy after the registration.
    - expression: >-
        request.userInfo.username in ["node-readiness-guard", "system:serviceaccount:kube-system:generic-garbage-collector"]
        || "node-readiness-guard:break-glass" in request.userInfo.groups
      message: Your provider manages this object, which protects node-readiness-controller. Leave it as it is.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-readiness-guard.static.k8s.io
spec:
  policyName: node-readiness-guard.static.k8s.io
  validationActions: [Deny]
