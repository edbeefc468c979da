"""The HTTP API: enqueue, follow and cancel jobs, and read stored trees and the audit log."""
