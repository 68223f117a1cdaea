// Changes a loop, then reads that change back through a durable consumer on the mirror.
//
//   OPERATOR_PASSWORD=… AUDITOR_PASSWORD=… node steer.js billing-7 high
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const [loop, effort] = process.argv.slice(2);
const servers = (process.env.NATS_URL ?? "nats://127.0.0.1:4222").split(",");

// Each user may read replies only under an inbox prefix of its own.
const login = (user, pass) => connect({ servers, user, pass, inboxPrefix: `_INBOX.${user}` });

const operator = await login("operator", process.env.OPERATOR_PASSWORD);
const command = { changes: [{ effort }], reason: "from JavaScript", command_id: crypto.randomUUID() };
const subject = `loopsteer.cmd.change.${loop}.operator`;
const reply = (await operator.request(subject, JSON.stringify(command), { timeout: 10_000 })).json();
await operator.close();
if (!reply.ok) throw new Error(`${reply.error.kind}: ${reply.error.message}`);
console.log(`${loop} is at version ${reply.handle.version}`);

const auditor = await login("auditor", process.env.AUDITOR_PASSWORD);
const mirror = { apiPrefix: "$JS.mirror.API", checkAPI: false };
const manager = await jetstreamManager(auditor, mirror);
await manager.consumers.add("LOOPSTEER_MIRROR", { durable_name: "auditor", ack_policy: "explicit" });
const consumer = await jetstream(auditor, mirror).consumers.get("LOOPSTEER_MIRROR", "auditor");

// It goes on where the last run left off, and stops when no record has come for two seconds.
for (let message; (message = await consumer.next({ expires: 2000 })); ) {
  const record = message.json();
  console.log(`${message.seq} ${record.type} ${record.subject} v${record.version} by ${record.actor}`);
  await message.ackAck();
}
await auditor.close();
