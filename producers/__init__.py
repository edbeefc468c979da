"""What puts events on Redis or reads results: the watcher, the command line and the HTTP API."""
