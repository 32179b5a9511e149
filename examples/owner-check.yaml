{{- /* For a chart's templates/ folder: stops an install when the CRD records another owner. */ -}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "nodereadinessrules.readiness.node.x-k8s.io" }}
{{- $owner := dig "metadata" "labels" "app.kubernetes.io/managed-by" "" $crd }}
{{- $namespace := dig "metadata" "annotations" "node-readiness-guard/namespace" .Release.Namespace $crd }}
{{- $instance := dig "metadata" "annotations" "node-readiness-guard/instance" "" $crd }}
{{- $claimed := not (has (lower $owner) (list "" "node-readiness-controller")) }}
{{- $named := ternary (eq $instance .Release.Name) (eq (lower $owner) "helm") (ne $instance "") }}
{{- if and .Release.IsInstall $claimed (not (and $named (eq $namespace .Release.Namespace))) }}
{{- fail (printf "node-readiness-controller on this cluster belongs to %q; use that installation" $owner) }}
{{- end }}
