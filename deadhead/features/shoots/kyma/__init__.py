"""Kyma: which route retires a shoot, and the clients of the broker and the Provisioner."""
