// Three agents on one stream, with a client generated from the proto. Start `rollcast demo`, then:
//
//   npm ci && npm run generate && node client.js
import { createClient } from "@connectrpc/connect";
import { createWritableIterable } from "@connectrpc/connect/protocol";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { DataType, PolicyService } from "./generated/rollcast/v1/policy_pb.js";

const address = process.argv[2] ?? "127.0.0.1:50051";
const client = createClient(PolicyService, createGrpcTransport({ baseUrl: `http://${address}` }));

const requests = createWritableIterable();
const responses = client.actStream(requests)[Symbol.asyncIterator]();

/** One tick: a row of numbers an agent goes in, and an action an agent comes out. */
async function act(rows, tick) {
  const observation = {
    dtype: DataType.FLOAT32,
    shape: [rows.length, rows[0].length].map(BigInt),
    data: new Uint8Array(Float32Array.from(rows.flat()).buffer),
  };
  const request = { policy: "cartpole", tick: BigInt(tick), observations: { observation } };
  const [{ value: response }] = await Promise.all([responses.next(), requests.write(request)]);
  if (response.error) throw new Error(response.error.message);
  // A copy, because the bytes may not be aligned where they lie.
  return Array.from(new BigInt64Array(Uint8Array.from(response.actions.data).buffer), Number);
}

for (let tick = 0; tick < 3; tick++) {
  const leaning = [-0.1, 0.1, tick % 2 ? 0.1 : -0.1];
  console.log(
    JSON.stringify(
      await act(
        leaning.map((angle) => [0, 0, angle, 10 * angle]),
        tick,
      ),
    ),
  );
}
requests.close();
await responses.next();
