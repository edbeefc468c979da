"""EKS Anywhere on Snow: validation, generated objects and upgrade detection."""
