{{/*
The CEL of src/admission/conditions.rs, which explains it. A test holds the two equal to the letter.
*/}}

{{- define "cel.changed" -}}
{{- $entry := printf "metadata.?%s[?%s].orValue(\"\")" (first .) (toJson (last .)) -}}
object.{{ $entry }} != oldObject.{{ $entry }}
{{- end -}}

{{- define "cel.runs" -}}
{{- $names := join "|" . | replace "." "[.]" -}}
size(c.image) <= 1024 && c.image.matches({{ printf "(?s)^([^@]*/)?([^/:@]*-)?(%s)(:[^/@]*)?(@.*)?$" $names | toJson }})
{{- end -}}

{{/* Takes a profile and the path of a Pod or pod template. */}}
{{- define "cel.controller" -}}
{{- $profile := first . }}{{ $pod := last . }}{{ $terms := list -}}
{{- with $profile.images -}}
  {{- $containers := printf "(%s.spec.containers + %s.spec.?initContainers.orValue([]))" $pod $pod -}}
  {{- $terms = append $terms (printf "%s.exists(c, %s)" $containers (include "cel.runs" .)) -}}
{{- end -}}
{{- with $profile.podLabels -}}
  {{- $sets := list -}}
  {{- range . -}}
    {{- $pairs := list -}}
    {{- range $key, $value := . -}}
      {{- $pairs = append $pairs (printf "%s.?metadata.?labels[?%s].orValue(\"-\") == %s" $pod (toJson $key) (toJson $value)) -}}
    {{- end -}}
    {{- $sets = append $sets (printf "(%s)" (join " && " $pairs)) -}}
  {{- end -}}
  {{- $labelled := printf "(%s)" (join " || " $sets) -}}
  {{- with $profile.ignoreImages -}}
    {{- $labelled = printf "%s && !%s.spec.containers.all(c, %s)" $labelled $pod (include "cel.runs" .) -}}
  {{- end -}}
  {{- $terms = append $terms $labelled -}}
{{- end -}}
({{ join " || " $terms }})
{{- end -}}

{{- define "cel.is" }}{{ include "cel.controller" (list . "object.spec.template") }}{{ end -}}
{{- define "cel.was" }}{{ include "cel.controller" (list . "oldObject.spec.template") }}{{ end -}}

{{- define "cel.ownerChanged" -}}
{{ include "cel.changed" (list "labels" (.ownerLabel | default "app.kubernetes.io/managed-by")) }}
{{- end -}}

{{- define "cel.installationChanged" -}}
({{ include "cel.ownerChanged" . }}
{{- " || " }}{{ include "cel.changed" (list "labels" "app.kubernetes.io/instance") }}
{{- " || " }}{{ include "cel.changed" (list "annotations" "meta.helm.sh/release-name") }})
{{- end -}}

{{- define "cel.recordChanged" -}}
({{ include "cel.ownerChanged" . }}
{{- range list "namespace" "instance" "writers" "contact" }} || {{ include "cel.changed" (list "annotations" (print "node-readiness-guard/" .)) }}{{ end -}}
)
{{- end -}}

{{/* Takes the name of a template for one profile, and the profiles. */}}
{{- define "cel.anyProfile" -}}
{{- $template := first . -}}
({{ range $position, $profile := last . }}{{ if $position }} || {{ end }}{{ include $template $profile }}{{ end }})
{{- end -}}

{{- define "cel.installations" -}}
(oldObject != null && {{ include "cel.was" . }} ? {{ include "cel.installationChanged" . }} : {{ include "cel.is" . }})
{{- end -}}

{{- define "cel.controller-updates" -}}
{{ include "cel.was" . }} && !{{ include "cel.installationChanged" . }}
{{- end -}}

{{- define "cel.ownership" -}}
(object != null ? object : oldObject).metadata.name == {{ toJson .crd }} && (request.operation != "UPDATE" || {{ include "cel.recordChanged" . }})
{{- end -}}

{{- define "cel.crd-updates" -}}
object.metadata.name == {{ toJson .crd }} && !{{ include "cel.recordChanged" . }}
{{- end -}}

{{- define "cel.pods" -}}
{{ include "cel.controller" (list . "object") }} || oldObject != null && {{ include "cel.controller" (list . "oldObject") }}
{{- end -}}

{{- define "cel.protected" }}{{ include "cel.was" . }} || {{ include "cel.is" . }}{{ end -}}

{{- define "cel.bare" -}}
size(object.metadata.?ownerReferences.orValue([])) == 0
{{- range list "pod-template-hash" "controller-revision-hash" }} && !object.metadata.?labels[?"{{ . }}"].hasValue(){{ end }}
{{- " && " }}!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue()
{{- end -}}

{{- define "cel.notExempt" -}}
{{- $terms := list -}}
{{- with .users }}{{ $terms = append $terms (printf "request.userInfo.?username.orValue(\"\") in %s" (toJson .)) }}{{ end -}}
{{- with .groups }}{{ $terms = append $terms (printf "request.userInfo.?groups.orValue([]).exists(g, g in %s)" (toJson .)) }}{{ end -}}
{{- with $terms }}!({{ join " || " . }}){{ end -}}
{{- end -}}
