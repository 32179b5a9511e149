# Add these values where cert-manager runs, for one cluster or a fleet. The chart brings its own Issuers.
tls:
  source: cert-manager
