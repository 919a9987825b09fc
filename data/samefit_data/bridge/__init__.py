"""Classical models as small networks: one module for each study, with the claim that it checks."""
