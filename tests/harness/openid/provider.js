// An OpenID provider on loopback, at which any name and password log in.
import Provider from "oidc-provider";

const { port, key, redirects, groups, lifetime } = JSON.parse(process.argv[2]);
const pages = (body) => (ctx, form) => {
  ctx.body = `<!doctype html>${form ?? ""}${body}`;
};

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "loopsteer",
      token_endpoint_auth_method: "none",
      redirect_uris: redirects,
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    },
  ],
  jwks: { keys: [key] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  issueRefreshToken: () => true,
  ttl: { IdToken: lifetime },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: true, groups: groups[name] }),
  }),
  features: {
    revocation: { enabled: true },
    deviceFlow: {
      enabled: true,
      userCodeConfirmSource: pages('<button form="op.deviceConfirmForm">Confirm</button>'),
      successSource: pages("Signed on"),
    },
  },
});

// The provider's own pages would fetch a font from the internet.
provider.use(async (ctx, next) => {
  await next();
  if (typeof ctx.body === "string") ctx.body = ctx.body.replace(/@import url\(.*?\);/g, "");
});

provider.listen(port, "127.0.0.1", () => console.log("listening"));
