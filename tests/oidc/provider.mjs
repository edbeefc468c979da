// Runs oidc-provider on loopback, with the settings in the JSON file that the first argument names.
// The protocol is all oidc-provider's. Only its login page is ours: it takes a name, and asks for no password.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const { url, port, keys, clients, accounts } = JSON.parse(readFileSync(process.argv[2]));
const SCOPES = "openid profile email groups";
const LOGIN_PAGE = '<!doctype html><title>Provider</title><form method="post"><label>Login<input name="login" autofocus>';

const provider = new Provider(url, {
  jwks: { keys },
  clients,
  cookies: { keys: ["the provider of a test"] },
  claims: { email: ["email", "email_verified"], groups: ["groups"], profile: ["preferred_username"] },
  findAccount: (_context, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
  pkce: { required: () => true },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    // A client that names a resource gets a signed access token for it.
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, resource) => ({ scope: "", audience: resource, accessTokenFormat: "jwt" }),
    },
  },
});

async function logIn(request, response) {
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(LOGIN_PAGE);
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  if (!(accountId in accounts)) {
    return provider.interactionFinished(request, response, { error: "access_denied" });
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(SCOPES);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer((request, response) => {
  return request.url.startsWith("/interaction/") ? logIn(request, response) : serve(request, response);
}).listen(port, "127.0.0.1");
