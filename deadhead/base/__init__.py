"""What every layer uses: errors, times, text, logs, YAML, settings and processes."""
