// An agent that obeys loopsteer for one turn, over HTTP and with nothing but fetch.
//
//   [LOOPSTEER_URL=…] [NATS_USER=… NATS_PASSWORD=…] node turn.js billing-7 assistant
import { setTimeout as sleep } from "node:timers/promises";

const [loop, definition] = process.argv.slice(2);
const { LOOPSTEER_URL = "http://127.0.0.1:8800", NATS_USER, NATS_PASSWORD } = process.env;
const login = Buffer.from(`${NATS_USER}:${NATS_PASSWORD}`).toString("base64");

// A resend has the same key, so a command whose answer was lost is still applied once.
async function command(verb, body, key = crypto.randomUUID(), tries = 3) {
  const response = await fetch(`${LOOPSTEER_URL}/v1/loops/${loop}/${verb}`, {
    method: "POST",
    headers: { "Idempotency-Key": key, ...(NATS_USER && { Authorization: `Basic ${login}` }) },
    body: JSON.stringify(body),
  });
  const reply = await response.json();
  if (reply.ok) return reply;
  if (tries > 1 && [429, 503, 504].includes(response.status)) {
    return command(verb, body, key, tries - 1);
  }
  throw new Error(`${reply.error.kind}: ${reply.error.message}`);
}

// Your agent goes here. It uses the Handle's model and effort, and stops at the signal.
async function work(handle, signal) {
  console.log(`${loop} runs ${handle.model.name} at effort ${handle.effort}, in mode ${handle.mode}`);
  await sleep(100, null, { signal });
}

await command("start", { definition });
const turn = crypto.randomUUID();
const { handle } = await command("turn_start", { turn, lease: 30 });

// Renewing keeps the turn open, and is how it hears that it has been interrupted.
const interruption = new AbortController();
const renewing = setInterval(async () => {
  const renewal = await command("turn_renew", { turn }).catch(console.warn);
  if (renewal?.interrupted) interruption.abort();
}, 5000);

let outcome = "done";
try {
  await work(handle, interruption.signal);
} catch (error) {
  outcome = interruption.signal.aborted ? "interrupted" : "failed";
  if (outcome === "failed") throw error;
} finally {
  clearInterval(renewing);
  await command("turn_end", { turn, outcome });
}
