"""Event-driven clean-up and care for Kubernetes fleets."""
