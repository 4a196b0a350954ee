// As much of protobuf's wire format as policy.proto needs. Integers are exact below 2^53.

const [VARINT, FIXED64, LENGTH_DELIMITED, FIXED32] = [0, 1, 2, 5];
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

function pushVarint(bytes, number) {
  // Bitwise operators would cut the number to 32 bits.
  for (; number >= 128; number = Math.floor(number / 128)) bytes.push((number % 128) + 128);
  bytes.push(number);
  return bytes;
}

/** Builds a message. Large fields are copied only once, by `finish`. */
export class Writer {
  #chunks = [];
  #length = 0;

  number(field, number) {
    return number ? this.#add(pushVarint(pushVarint([], field * 8 + VARINT), Number(number))) : this;
  }

  numbers(field, numbers) {
    return numbers.length ? this.bytes(field, numbers.reduce(pushVarint, [])) : this;
  }

  doubles(field, numbers) {
    return numbers.length ? this.bytes(field, new Uint8Array(Float64Array.from(numbers).buffer)) : this;
  }

  bytes(field, bytes) {
    return this.#begin(field, bytes.length).#add(bytes);
  }

  string(field, text) {
    return this.bytes(field, encoder.encode(text));
  }

  message(field, writer) {
    this.#begin(field, writer.#length);
    for (const chunk of writer.#chunks) this.#add(chunk);
    return this;
  }

  finish() {
    const bytes = new Uint8Array(this.#length);
    let offset = 0;
    for (const chunk of this.#chunks) {
      bytes.set(chunk, offset);
      offset += chunk.length;
    }
    return bytes;
  }

  #begin(field, length) {
    return this.#add(pushVarint(pushVarint([], field * 8 + LENGTH_DELIMITED), length));
  }

  #add(chunk) {
    this.#chunks.push(chunk);
    this.#length += chunk.length;
    return this;
  }
}

class Cursor {
  #bytes;
  #offset = 0;

  constructor(bytes) {
    this.#bytes = bytes;
  }

  get isDone() {
    return this.#offset === this.#bytes.length;
  }

  take(length) {
    if (length < 0 || this.#offset + length > this.#bytes.length) throw new Error("it is cut short");
    return this.#bytes.subarray(this.#offset, (this.#offset += length));
  }

  varint() {
    let number = 0;
    for (let scale = 1; !this.isDone; scale *= 128) {
      const byte = this.#bytes[this.#offset++];
      number += (byte & 127) * scale;
      // The protocol's only negative number is the -1 in a shape.
      if (byte < 128) return number >= 2 ** 63 ? -1 : number;
    }
    throw new Error("it is cut short");
  }
}

/** A parsed message. A field that is absent has protobuf's default, or is null if a message. */
export class Reader {
  #fields = new Map();

  constructor(bytes) {
    for (const cursor = new Cursor(bytes); !cursor.isDone; ) {
      const tag = cursor.varint();
      const [field, type] = [tag >>> 3, tag & 7];
      if (!this.#fields.has(field)) this.#fields.set(field, []);
      if (type === VARINT) this.#fields.get(field).push(cursor.varint());
      else if (type === LENGTH_DELIMITED) this.#fields.get(field).push(cursor.take(cursor.varint()));
      else if (type === FIXED64 || type === FIXED32) cursor.take(type === FIXED64 ? 8 : 4);
      else throw new Error(`it has a field of wire type ${type}`);
    }
  }

  number(field) {
    return this.#all(field).at(-1) ?? 0;
  }

  numbers(field) {
    const numbers = [];
    for (const value of this.#all(field)) {
      if (typeof value === "number") numbers.push(value);
      else for (const cursor = new Cursor(value); !cursor.isDone; ) numbers.push(cursor.varint());
    }
    return numbers;
  }

  bytes(field) {
    return this.#all(field).at(-1) ?? new Uint8Array();
  }

  string(field) {
    return decoder.decode(this.bytes(field));
  }

  strings(field) {
    return this.#all(field).map((bytes) => decoder.decode(bytes));
  }

  message(field, read) {
    return this.messages(field, read).at(-1) ?? null;
  }

  messages(field, read) {
    return this.#all(field).map((bytes) => read(new Reader(bytes)));
  }

  #all(field) {
    return this.#fields.get(field) ?? [];
  }
}
