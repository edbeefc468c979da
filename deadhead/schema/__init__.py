"""What users write and read: the policy, events, actions and results."""
