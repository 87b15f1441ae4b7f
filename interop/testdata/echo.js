// Usage: node echo.js ADDRESS TOKEN
// Echoes requests on "echo". On "ask", it asks "name" and passes the answer on.
const { connect } = require("@nats-io/transport-node");

async function main([servers, token]) {
  const nc = await connect({ servers, token, reconnectTimeWait: 20, maxReconnectAttempts: -1 });
  nc.subscribe("ask", {
    callback: async (_, msg) => {
      const name = await nc.request("name", "", { timeout: 30000 });
      msg.respond(name.data);
    },
  });
  nc.subscribe("echo", { callback: (_, msg) => msg.respond(msg.data) });
}

main(process.argv.slice(2));
