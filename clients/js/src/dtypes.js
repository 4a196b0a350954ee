// The protocol's data types. Typed arrays are little-endian wherever JavaScript runs games.

const float = (code, Array) => ({ code, Array, isFloat: true });
const integer = (code, Array, min, max) => ({ code, Array, min, max });
const wide = (code, Array, min) => ({
  ...integer(code, Array, min, Number.MAX_SAFE_INTEGER),
  isBigInt: true,
});

export const DTYPES = {
  float32: float(1, Float32Array),
  float64: float(2, Float64Array),
  uint8: integer(3, Uint8Array, 0, 255),
  int8: integer(4, Int8Array, -128, 127),
  int16: integer(5, Int16Array, -(2 ** 15), 2 ** 15 - 1),
  int32: integer(6, Int32Array, -(2 ** 31), 2 ** 31 - 1),
  int64: wide(7, BigInt64Array, Number.MIN_SAFE_INTEGER),
  bool: integer(8, Uint8Array, 0, 1),
  string: { code: 9 },
  uint16: integer(10, Uint16Array, 0, 2 ** 16 - 1),
  uint32: integer(11, Uint32Array, 0, 2 ** 32 - 1),
  uint64: wide(12, BigUint64Array, 0),
};

export function dtypeName(code) {
  const name = Object.keys(DTYPES).find((each) => DTYPES[each].code === code);
  if (!name) throw new Error(`it has the unknown data type ${code}`);
  return name;
}
