"""Presents Helm's releases as objects, although no API serves them.

Helm keeps one record for each revision of a release, as a Secret or a ConfigMap. This package makes one object of the
kind `Release` from the newest record. `Cluster.get` and `Cluster.list` return it like any other, so rules, plans,
approvals and the audit log need to know nothing of Helm.

| Module | Does |
|---|---|
| `releases` | Makes that object from a record's metadata, with no request |
| `decoding` | Unpacks a record's body: the chart's name, the manifest and the hooks |
| `reading` | Finds a cluster's records, and the releases that they make up |

A record is untrusted input. Whoever can write a Secret in a namespace can write any manifest and hook into one. It also
holds the user's values, which are often passwords, and which nothing here unpacks.
"""
