// npm's oidc-provider on loopback, and a person who goes through its pages.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

import Provider from "oidc-provider";

const SCOPES = ["notes:read", "notes:write"];

export class Issuer {
  url = "";
  tokenSeconds = 600;
  /** The ids of the clients that have registered, and the type of each grant that has succeeded. */
  registered: string[] = [];
  grants: string[] = [];
  revoked = 0;
  private provider!: Provider;
  private server = createServer();

  async start(): Promise<this> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
    const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
    this.provider = new Provider(this.url, {
      jwks: { keys: [key] },
      cookies: { keys: ["only for this test"] },
      scopes: ["openid", "offline_access", ...SCOPES],
      clockTolerance: 0,
      findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
      ttl: { AccessToken: () => this.tokenSeconds, Grant: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
      features: {
        registration: { enabled: true },
        revocation: { enabled: true },
        resourceIndicators: {
          enabled: true,
          getResourceServerInfo: (_, audience) => ({ audience, scope: SCOPES.join(" "), accessTokenFormat: "jwt" }),
        },
      },
    });
    this.provider.on("registration_create.success", (_, client) => this.registered.push(client.clientId));
    this.provider.on("grant.success", (context) => this.grants.push(String(context.oidc.params?.grant_type)));
    this.provider.on("grant.revoked", () => this.revoked++);
    this.server.on("request", this.provider.callback());
    return this;
  }

  async forgetClients() {
    const { adapter } = this.provider.Client as unknown as { adapter: { destroy(id: string): Promise<void> } };
    for (const id of this.registered) await adapter.destroy(id);
  }

  stop() {
    this.server.close().closeAllConnections();
  }
}

/** Goes through the issuer's pages, and gives the URL that they redirect to in the end. */
export async function visit(page: string, consents = true): Promise<string> {
  const cookies = new Map<string, string>();
  let url = new URL(page);
  const { origin } = url;
  let form: Record<string, string> | undefined;
  for (let step = 0; url.origin === origin; step++) {
    assert(step < 20, "the issuer's pages go round in a circle");
    const headers = { cookie: [...cookies].map((pair) => pair.join("=")).join("; ") };
    const post = form && { method: "POST", body: new URLSearchParams(form) };
    const response = await fetch(url, { headers, redirect: "manual", ...post });
    for (const cookie of response.headers.getSetCookie()) {
      const [name, value] = cookie.split(";")[0].split("=");
      cookies.set(name, value);
    }
    const [location, html] = [response.headers.get("location"), await response.text()];
    const prompt = /name="prompt" value="(\w+)"/.exec(html)?.[1];
    form = undefined;
    if (location) url = new URL(location, url);
    else if (prompt === "login") form = { prompt, login: "operator", password: "any" };
    else if (prompt === "consent" && consents) form = { prompt };
    else if (prompt === "consent") url = new URL(`${url}/abort`);
    else assert.fail(`the issuer shows ${response.status}: ${html.replace(/<style.*<\/style>/s, "")}`);
  }
  return url.href;
}
