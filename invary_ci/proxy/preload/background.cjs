// Tells Invary which timers a service's own code leaves, and which errors no reply shows.
// targets/service/background.py reads the notes.
"use strict";
const { appendFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const timers = require("node:timers");
const promises = require("node:timers/promises");
const { threadId } = require("node:worker_threads");

const { INVARY_NOTES: notes, INVARY_ROOT: root } = process.env;
const SHORTEST_MS = 100;
const FRAME = /^\s+at (?:(.*) \()?(file:\/\/)?(\/.*):(\d+):\d+\)?$/;
let numbers = 0;

function note(said) {
  try {
    appendFileSync(notes, JSON.stringify(said) + "\n");
  } catch {} // Invary has ended
}

// The innermost in the project's own code.
function placeIn(stack) {
  for (const [, name = "", isUrl, path, line] of stack.split("\n").map((at) => FRAME.exec(at) ?? [])) {
    const file = isUrl ? decodeURIComponent(path) : path;
    if (file?.startsWith(root + "/") && !file.includes("/node_modules/")) {
      return { file: file.slice(root.length + 1), line: Number(line), function: name };
    }
  }
}

// Returns what notes its end, if the project's own code has called `called`.
function begin(called, ms) {
  if (!(ms >= SHORTEST_MS)) return;
  const [holder, limit] = [{}, Error.stackTraceLimit];
  Reflect.set(Error, "stackTraceLimit", 1);
  Error.captureStackTrace(holder, called);
  Reflect.set(Error, "stackTraceLimit", limit);
  const place = placeIn(String(holder.stack));
  if (!place) return;
  const work = `${process.pid}.${threadId}.${numbers++}`;
  note({ begun: work, seconds: Math.min(ms / 1000, 1e9), ...place });
  return () => note({ ended: work });
}

function noteError(error, isUncaught) {
  const isError = error instanceof Error;
  const place = isError ? placeIn(String(error.stack)) : undefined;
  const [name, message] = isError ? [error.name, error.message] : ["a rejection", error];
  const words = typeof message === "string" ? message.slice(0, 20000) : "";
  if (place || isUncaught) note({ error: String(name), message: words, ...place });
}

// The wrapper keeps the function's name, and what `util.promisify` looks for.
function wrap(holders, name, wrapperOf) {
  const original = holders[0][name];
  const { prototype, ...properties } = Object.getOwnPropertyDescriptors(original);
  const wrapper = Object.defineProperties(wrapperOf(original), properties);
  for (const holder of holders) holder[name] = wrapper;
}

const ends = new WeakMap();
wrap([timers, globalThis], "setTimeout", (set) => function noted(callback, ms, ...rest) {
  const end = typeof callback === "function" && begin(noted, ms);
  if (!end) return set(callback, ms, ...rest);
  const timer = set(function (...given) {
    end();
    return callback.apply(this, given);
  }, ms, ...rest);
  ends.set(timer, end);
  return timer;
});
wrap([timers, globalThis], "clearTimeout", (clear) => (timer) => {
  ends.get(timer)?.();
  clear(timer);
});
wrap([promises], "setTimeout", (wait) => function noted(ms, ...rest) {
  const end = begin(noted, ms);
  return end ? wait(ms, ...rest).finally(end) : wait(ms, ...rest);
});
syncBuiltinESMExports();

// A listener of ours would keep a process alive that Node ends for such an error.
wrap([process], "emit", (emit) => function (event, ...rest) {
  if (event === "uncaughtException" || event === "unhandledRejection") noteError(rest[0], true);
  return emit.call(this, event, ...rest);
});
wrap([console], "error", (log) => (...said) => {
  for (const each of said) noteError(each, false);
  log(...said);
});
