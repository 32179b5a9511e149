# The guard's configuration, and equally the chart's values.
owner:
  name: acme-cloud
  writers: [group:acme:operators]
  runsAs: [user:system:serviceaccount:nrr-system:nrr-controller-manager]
  contact: help@acme.example
