/** A failure whose message names the cause. `code` is the name of a gRPC status. */
export class RollcastError extends Error {
  name = "RollcastError";

  constructor(message, { code = "INVALID_ARGUMENT", reason = "", field = "", ids = [] } = {}) {
    super(message);
    Object.assign(this, { code, reason, field, ids });
  }
}
