// Usage: node readers.js ADDRESS
// On the client's defaults, it reads numbered messages from the subject "down" and,
// with an ordered and a durable consumer, from the stream "feed". It publishes
// numbered messages on "up", and makes requests on "ask". On "report" it says how
// that has gone.
const { connect } = require("@nats-io/transport-node");
const { jetstream, jetstreamManager, AckPolicy } = require("@nats-io/jetstream");

async function main([servers]) {
  const nc = await connect({ servers });
  const seen = { down: new Set(), ordered: new Set(), durable: new Set() };
  const report = { repeated: 0, failed: 0, sent: 0, statuses: [] };
  const receive = (name, msg) => {
    // JetStream may deliver again by itself, and says so.
    if (seen[name].has(msg.string()) && !msg.redelivered) report.repeated++;
    seen[name].add(msg.string());
  };

  (async () => {
    for await (const { type } of nc.status()) {
      if (["disconnect", "ldm", "error"].includes(type)) report.statuses.push(type);
    }
  })();
  nc.subscribe("down", { callback: (_, msg) => receive("down", msg) });

  const js = jetstream(nc);
  const jsm = await jetstreamManager(nc);
  await jsm.consumers.add("feed", { durable_name: "node", ack_policy: AckPolicy.Explicit });
  const ordered = await (await js.consumers.get("feed")).consume({ callback: (msg) => receive("ordered", msg) });
  (async () => {
    // Left to itself, the client notices a lost consumer only in this way, after 30 s.
    for await (const { type } of ordered.status()) {
      if (type === "heartbeats_missed") report.statuses.push(type);
    }
  })();
  await (await js.consumers.get("feed", "node")).consume({
    callback: (msg) => {
      receive("durable", msg);
      msg.ack();
    },
  });

  const traffic = setInterval(() => {
    nc.publish("up", String(report.sent++));
    nc.request("ask", "", { timeout: 30000 }).catch(() => report.failed++);
  }, 5);
  nc.subscribe("stop", { callback: (_, msg) => { clearInterval(traffic); msg.respond(); } });
  nc.subscribe("report", {
    callback: (_, msg) => {
      const { down, ordered, durable } = seen;
      msg.respond(JSON.stringify({ ...report, down: down.size, ordered: ordered.size, durable: durable.size }));
    },
  });
}

main(process.argv.slice(2));
