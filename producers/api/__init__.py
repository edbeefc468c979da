"""The HTTP API, which `deadhead api` serves together with the console.

The API has no credentials for any cluster. It reads the ledger, and puts events on the stream for the workers. Its
routes hold no logic of their own: they check the caller's token, and call `deadhead.operations`.

Start with `server`, which builds the FastAPI app. The routes are in four modules:

- `jobs` submits an event, follows its job and cancels it.
- `records` reads KubeVela's trees and the audit log.
- `reading` shows objects, jobs, holds, clusters and the report.
- `acting` postpones, approves, rejects, pauses, resumes, restores and retries.

`oidc` verifies the signed tokens of the issuers that the tokens file lists.

Each HTTP request passes the same checks. `auth` finds its caller among the `tokens`, `bodies` reads its body, and
`permissions` checks what it names against the token's limits. `restoring` cuts a restore to those limits. `problems`
turns an error into a response. What the routes share is in `service`.

The name of a route's function is its operation id. The docstrings of routes and of their models are published in
`/openapi.json`, so they are written for the API's users.
"""
