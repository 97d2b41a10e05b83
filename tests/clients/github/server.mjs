// A mock of GitHub and of a GitHub Enterprise Server, for the real `gh`.
//
// Usage: node server.mjs CERT KEY AUTHORIZATION

import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { DOWNLOAD_HOSTS, serveDownload, serveWeb } from "./downloads.mjs";
import { createRepositories, serveGit } from "./git.mjs";
import { createGraph } from "./graph.mjs";
import { serveGraphql } from "./graphql.mjs";
import { failure } from "./http.mjs";
import { serveRest } from "./rest.mjs";

const [cert, key, authorization] = process.argv.slice(2);
const commits = createRepositories();
const dotcom = createGraph("https://github.com", "https://api.github.com", commits);
const enterprise = createGraph("https://ghe.test", "https://ghe.test/api/v3", commits);

function route(request) {
  const { hostname, pathname } = request.url;
  if (DOWNLOAD_HOSTS.includes(hostname)) return serveDownload(request);
  if (!["api.github.com", "github.com", "ghe.test"].includes(hostname)) {
    return failure(421, "Unknown host");
  }
  if (request.headers.authorization !== authorization) {
    return failure(401, "Bad credentials", { "www-authenticate": 'Basic realm="GitHub"' });
  }
  const graph = hostname === "ghe.test" ? enterprise : dotcom;
  const address = `https://${hostname}${pathname}`;
  if (address === `${graph.api.replace(/\/v3$/, "")}/graphql`) return serveGraphql(graph, request);
  if (address.startsWith(`${graph.api}/`)) {
    return serveRest(graph, request, address.slice(graph.api.length));
  }
  return serveGit(request) ?? serveWeb(request);
}

async function answer(incoming) {
  const { method, url, headers } = incoming;
  const raw = await buffer(incoming);
  const body = headers["content-encoding"] === "gzip" ? gunzipSync(raw) : raw;
  const record = { host: headers.host, method, url, body: body.toString() };
  appendFileSync("received", `${JSON.stringify(record)}\n`);
  return route({ method, headers, body, url: new URL(`https://${headers.host}${url}`) });
}

const tls = { cert: readFileSync(cert), key: readFileSync(key) };
createServer(tls, async (incoming, response) => {
  const { status, headers, body } = await answer(incoming).catch((error) => {
    console.error(error);
    return failure(500, error.message);
  });
  response.writeHead(status, { ...headers, "content-length": Buffer.byteLength(body) }).end(body);
}).listen(443, process.env.MOCK_ADDRESS ?? "0.0.0.0", () => console.log("ready"));
