// Brings Node's HTTP clients to Invary's proxy. fetch, http, https and the packages that are built
// on them all connect through net.Socket, so that is the one thing changed here.
"use strict";
const net = require("node:net");
const channels = require("node:diagnostics_channel");

// See `variables` in clients.py.
const [login, proxyPort, loopback = ""] = (process.env.INVARY_PROXY ?? "").split(" ");
const loopbackPorts = loopback.split(",");
const LOOPBACK = /^(localhost\.?|::1|0\.0\.0\.0|127(\.\d+){3})$/i;
const connect = net.Socket.prototype.connect;

// undici, and so fetch, says this just before it connects. The listener keeps its channel alive.
let isUndici = false;
connect.invaryChannel = channels.channel("undici:client:beforeConnect");
connect.invaryChannel.subscribe(() => {
  isUndici = true;
  queueMicrotask(() => (isUndici = false));
});

function isForProxy(options, host, port) {
  const isHttp = isUndici || "_agentKey" in options || port === "80" || port === "443";
  isUndici = false;
  if (options.path && !options.port) return false; // a Unix socket
  if (!LOOPBACK.test(host)) return isHttp;
  return port !== proxyPort && (loopbackPorts.includes(port) || (isHttp && loopbackPorts.includes("*")));
}

function openTunnel(host, port) {
  const target = net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
  const tunnel = connect.call(new net.Socket({ noDelay: true }), Number(proxyPort), "127.0.0.1");
  tunnel.write(
    `CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\nProxy-Authorization: Basic ${login}\r\n\r\n`,
  );
  return new Promise((resolve, reject) => {
    const refuse = (why) => {
      tunnel.destroy();
      const error = new Error(`Invary's proxy did not connect to ${target}: ${why}`);
      reject(Object.assign(error, { code: "ECONNREFUSED" }));
    };
    tunnel.on("error", refuse).once("end", () => reject(new Error("Invary's proxy hung up")));
    tunnel.once("data", (answer) => {
      const status = answer.toString("latin1", 9, 12);
      if (status === "200") resolve(tunnel.pause());
      else refuse(status);
    });
  });
}

// A TLS socket begins its handshake as it connects, and so cannot ask for a tunnel itself. It gets
// a port that leads into one, and that takes no other caller.
function portInto(tunnel, socket) {
  const door = net.createServer({ noDelay: true }, (caller) => {
    if (caller.remotePort !== socket.localPort) return caller.destroy();
    door.close();
    caller.on("error", () => tunnel.destroy()).pipe(tunnel.unref());
    tunnel.on("error", () => caller.destroy()).pipe(caller.unref());
  });
  return new Promise((resolve, reject) => {
    door.on("error", reject).unref();
    door.listen({ host: "127.0.0.1", port: 0, exclusive: true }, () => resolve(door.address().port));
  });
}

function connectThroughProxy(...given) {
  const [options, connected] = Array.isArray(given[0]) ? given[0] : net._normalizeArgs(given);
  const [host, port] = [options.host || "localhost", String(options.port)];
  if (!isForProxy(options, host, port)) return connect.apply(this, given);
  this.connecting = true; // so that what is written meanwhile waits
  openTunnel(host, port)
    .then(async (tunnel) => {
      const own = await portInto(tunnel, this);
      if (this.destroyed) tunnel.destroy();
      else connect.call(this, { ...options, host: "127.0.0.1", port: own, family: 4 }, connected);
    })
    .catch((error) => this.destroy(error));
  return this;
}

function isBedrock({ hostname, port }) {
  const isOurs = port === proxyPort || (port && loopbackPorts.includes(port));
  return /(^|\.)bedrock-runtime[.-]/.test(hostname) || (isOurs && LOOPBACK.test(hostname));
}

if (proxyPort) net.Socket.prototype.connect = connectThroughProxy;
if (process.env.INVARY_NOTES) require("./background.cjs"); // in a service
// For vitest and jest. Their sandboxes would each load a copy, so the plug-in is reached from here.
if (process.env.INVARY_NODE_TESTS) {
  process[Symbol.for("invary.plugin")] = () => require("./runners/plugin.cjs");
  const isRunner = /\/(vitest|jest)(\.m?js)?$/.test(process.argv[1]);
  if (isRunner && !process.env.INVARY_PLUGGED) require("./runners/start.cjs");
}
// HTTP/2 is slow to load, and an AWS SDK needs one of these.
const AWS_SETTINGS = ["REGION", "PROFILE", "ACCESS_KEY_ID", "BEARER_TOKEN_BEDROCK"];
if (proxyPort && AWS_SETTINGS.some((name) => process.env[`AWS_${name}`])) {
  require("./http2.cjs")(isBedrock);
}
