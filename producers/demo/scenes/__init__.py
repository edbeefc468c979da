"""One module for each scene: its ORDER, `prepare(stage)`, which returns its part of the policy, and `play(stage)`."""
