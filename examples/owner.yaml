# The guard's configuration, and equally the chart's values.
owner:
  name: acme-cloud
  writers: [group:acme:operators]
  contact: help@acme.example
