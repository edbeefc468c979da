"""What an operator can do. The command line and the HTTP API hold no logic of their own, and call this."""
