"""OpenID Connect: finds out who holds a signed token, and who has signed in at a provider.

An *issuer* is an entry under `issuers` in the tokens file. Its *provider* is the server at that address. Both ways in
end with an `Identity`, for which `Tokens` then looks up the grants. Nothing in this package gives any right.

- `issuers` has an issuer's settings, and `identity` has what a token says of its holder. Start there.
- `provider` keeps a provider's description and public keys, and never lets a slow provider block the API.
- `verification` checks a token's signature and claims.
- `code_flow` signs a person in to the console. `producers.console.sign_on` has its two routes.

Authlib builds the requests and checks the ID token's claims, and joserfc checks signatures. The requests are sent by
Deadhead's own HTTP client, so that they have the same deadlines, proxies and certificates as all others. The last
three modules are imported only once a tokens file has an issuer.
"""
