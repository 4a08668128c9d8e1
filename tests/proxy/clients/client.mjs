// See trial.py.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";

const body = '{"model": "m", "messages": [{"role": "user", "content": "hi"}]}';
const headers = { authorization: "Bearer dummy", "content-length": body.length };

async function withFetch(url) {
  const reply = await fetch(url, { method: "POST", headers, body });
  await reply.text();
  return reply.status;
}

const withAgent = (isOwn) => (url) =>
  new Promise((resolve, reject) => {
    const module = url.startsWith("https") ? https : http;
    const agent = isOwn ? new module.Agent({ keepAlive: true }) : undefined;
    const ended = (reply) => reply.resume().on("end", () => resolve(reply.statusCode));
    module.request(url, { method: "POST", headers, agent }, ended).on("error", reject).end(body);
  });

async function withBareChild(url) {
  const script = `fetch("${url}", {method: "POST", body: "{}"}).then((r) => console.log(r.status))`;
  return execFileSync(process.execPath, ["-e", script], { env: {}, encoding: "utf8" });
}

const [how, ...urls] = readFileSync(0, "utf8").trim().split(" ");
for (const post of how === "usual" ? [withFetch, withAgent(false), withAgent(true)] : [withBareChild])
  for (const url of urls) console.log(await post(url).catch((error) => `${url} ${error.cause ?? error}`));
