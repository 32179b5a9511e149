# The label comparison alone, with nothing to run. docs/performance.md says when that is enough.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-owner
spec:
  paramKind: {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments, daemonsets, statefulsets]}
  matchConditions:
    - name: controller
      expression: >-
        object.spec.template.spec.containers.exists(c,
        c.image.matches('(^|[/-])node-readiness-controller(:[^/]*|@.*)?$'))
  variables:
    - name: owner
      expression: params.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('')
  validations:
    - expression: >-
        variables.owner in ['', 'node-readiness-controller',
        object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('')]
      messageExpression: "'OwnerConflict: node-readiness-controller belongs to ' + variables.owner"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-readiness-owner
spec:
  policyName: node-readiness-owner
  validationActions: [Deny]
  paramRef:
    name: nodereadinessrules.readiness.node.x-k8s.io
    parameterNotFoundAction: Allow
