// Python that calls a policy on this server.

import { get } from "./api.js";
import { h, muted } from "./dom.js";
import { token } from "./token.js";

function exampleOf(space) {
  if (space.spaces) {
    const parts = Object.entries(space.spaces).map(
      ([key, part]) => `${JSON.stringify(key)}: ${exampleOf(part)}`,
    );
    return `{${parts.join(", ")}}`;
  }
  if (space.type === "text") return '"go to the door"';
  const shape = space.shape ?? (space.nvec ? [space.nvec.length] : []);
  return `np.zeros([${shape.join(", ")}], "${space.dtype ?? "int64"}")`;
}

/** A mask has a flag for each option of each choice. */
function maskWidth({ n, nvec, shape }) {
  return n ?? nvec?.reduce((a, b) => a + b) ?? shape.reduce((a, b) => a * b, 2);
}

export async function snippet(reference, manifest) {
  const { grpc_port: port } = await get("/page/server.json");
  const { takes_mask: takesMask, masked_branches, action_space, observation_space } = manifest;
  const clientArguments = [
    port ? `"${location.hostname}:${port}"` : '"ACT_HOST:PORT"',
    token() && 'token=os.environ["ROLLCAST_TOKEN"]',
    location.protocol === "https:" && "tls=True",
  ];
  const lines = [
    token() && "import os",
    "import numpy as np",
    "from rollcast import Client\n",
    `with Client(${clientArguments.filter(Boolean).join(", ")}) as client:`,
    `    agent = client.agent("${reference}", seed=0)`,
    `    observation = ${exampleOf(observation_space)}`,
    takesMask && `    allowed = np.ones(${maskWidth(masked_branches ?? action_space)}, bool)`,
    `    print(agent.act(observation${takesMask ? ", mask=allowed" : ""}))`,
  ];
  return [
    h("pre", { tabindex: 0 }, lines.filter(Boolean).join("\n")),
    muted(
      port
        ? "This is the server's own gRPC port. Behind a proxy or a port mapping, use the outer address."
        : "This server gives no actions, so fill in the gRPC address of one that does.",
    ),
  ];
}
