// node server.js PORT: the same, on one connection that speaks just enough of the protocol.
const http = require("http");
const net = require("net");

const database = net.connect(Number(process.env.DB_PORT), process.env.DB_HOST);
const reply = () => new Promise((resolve) => database.once("data", resolve));

function send(sequence, payload) {
  database.write(Buffer.from(String.fromCharCode(payload.length, 0, 0, sequence) + payload, "latin1"));
  return reply();
}

let queue = reply().then(() => send(1, "\x01\x82\0\0\0\0\0\x01\x2d" + "\0".repeat(23) + "open\0\0"));

http.createServer(async (request, response) => {
  const query = new URL(request.url, "http://localhost").searchParams;

  for (let i = 0; i < Number(query.get("count")); i++) {
    await (queue = queue.then(() => send(0, `\x03SELECT ${i} AS ${query.get("mark")}`)));
  }
  response.end(String(process.pid));
}).listen(Number(process.argv[2]), "127.0.0.1");
