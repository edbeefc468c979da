"""The policy's own rules, for any kind."""
