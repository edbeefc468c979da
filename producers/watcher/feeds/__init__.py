"""One module for each chain that reacts to changes. Its `watch(watcher)` says what to follow."""
