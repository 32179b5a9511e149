# A label policy with the owner built in. Unlike the guard it reads nothing and logs nothing.
package system

managed_by(resource) := object.get(resource.metadata, ["labels", "app.kubernetes.io/managed-by"], "")

denials contains "OwnerConflict" if {
	some container in input.request.object.spec.template.spec.containers
	contains(container.image, "/node-readiness-controller:")
	managed_by(input.request.object) != "acme"
}

denials contains "OwnerChange" if {
	input.request.kind.kind == "CustomResourceDefinition"
	managed_by(input.request.object) != managed_by(input.request.oldObject)
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": count(denials) == 0,
		"status": {"message": concat(", ", denials)},
	},
}
