"""How Deadhead is watched: health checks, metrics, and the messages that tell people."""
