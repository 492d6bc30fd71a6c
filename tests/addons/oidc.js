// An OpenID provider that gives one client access tokens. Its arguments are the folder that has
// oidc-provider, and the host and port to listen on.
const [folder, host, port] = process.argv.slice(2);
const { Provider } = require(`${folder}/node_modules/oidc-provider`);

const client = { client_id: "shop", client_secret: "secret", grant_types: ["client_credentials"] };
const resource = { scope: "read write", audience: "api", accessTokenFormat: "jwt" };
new Provider(`http://${host}:${port}`, {
  clients: [{ ...client, redirect_uris: [], response_types: [] }],
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: { defaultResource: () => "urn:api", getResourceServerInfo: () => resource },
  },
}).listen(Number(port), host);
