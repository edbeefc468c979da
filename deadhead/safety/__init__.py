"""Decides whether an object may be deleted. A deletion needs complete, recent evidence that it is allowed."""
