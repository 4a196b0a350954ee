## Converts between Godot's values and the little-endian bytes of tensors.

## The DataType of policy.proto.
enum Type {
	FLOAT32 = 1, FLOAT64, UINT8, INT8, INT16, INT32, INT64, BOOL, STRING, UINT16, UINT32, UINT64
}

## By integer type: the bytes of one element, its minimum and its maximum.
const INTEGERS := {
	Type.BOOL: [1, 0, 1],
	Type.UINT8: [1, 0, 0xFF],
	Type.INT8: [1, -0x80, 0x7F],
	Type.UINT16: [2, 0, 0xFFFF],
	Type.INT16: [2, -0x8000, 0x7FFF],
	Type.UINT32: [4, 0, 0xFFFF_FFFF],
	Type.INT32: [4, -0x8000_0000, 0x7FFF_FFFF],
	Type.UINT64: [8, 0, 0x7FFF_FFFF_FFFF_FFFF],
	Type.INT64: [8, -0x7FFF_FFFF_FFFF_FFFF, 0x7FFF_FFFF_FFFF_FFFF],
}


static func type_name(type: Type) -> String:
	return str(Type.find_key(type)).to_lower()


static func is_float(type: Type) -> bool:
	return type == Type.FLOAT32 or type == Type.FLOAT64


## The bytes of one element of a numeric type.
static func width_of(type: Type) -> int:
	return INTEGERS[type][0] if INTEGERS.has(type) else 4 if type == Type.FLOAT32 else 8


## A copy that later changes by the game do not reach. Numbers and vectors become one packed array.
## It is null if `value` is of no type that a tensor can hold.
static func copy(value: Variant) -> Variant:
	match typeof(value):
		TYPE_PACKED_FLOAT32_ARRAY, TYPE_PACKED_FLOAT64_ARRAY, TYPE_PACKED_BYTE_ARRAY, \
		TYPE_PACKED_INT32_ARRAY, TYPE_PACKED_INT64_ARRAY:
			return value.duplicate()
		TYPE_STRING, TYPE_STRING_NAME:
			return String(value)
		TYPE_OBJECT:
			return value.duplicate() if is_instance_valid(value) and value is Image else null
		TYPE_ARRAY, TYPE_PACKED_VECTOR2_ARRAY, TYPE_PACKED_VECTOR3_ARRAY:
			return _flatten(value)
	return _flatten([value])


## The bytes of a packed array as `type`. They are empty if a number does not fit an integer type.
static func to_bytes(numbers: Variant, type: Type) -> PackedByteArray:
	if type == Type.FLOAT32:
		if numbers is PackedFloat32Array:
			return numbers.to_byte_array()
		return PackedFloat32Array(Array(numbers)).to_byte_array()
	if type == Type.FLOAT64:
		return PackedFloat64Array(Array(numbers)).to_byte_array()
	if type == Type.UINT8 and numbers is PackedByteArray:
		return numbers
	var width := width_of(type)
	var minimum: int = INTEGERS[type][1]
	var maximum: int = INTEGERS[type][2]
	var bytes := PackedByteArray()
	bytes.resize(numbers.size() * width + 8)
	var offset := 0
	for number: Variant in numbers:
		if number != floor(number) or number < minimum or number > maximum:
			return PackedByteArray()
		bytes.encode_s64(offset, int(number))  # The next number overwrites the spare bytes.
		offset += width
	bytes.resize(offset)
	return bytes


## A PackedFloat32Array, a PackedFloat64Array or, for every integer type, a PackedInt64Array.
static func from_bytes(bytes: PackedByteArray, type: Type) -> Variant:
	if type == Type.FLOAT32:
		return bytes.to_float32_array()
	if type == Type.FLOAT64:
		return bytes.to_float64_array()
	var numbers := PackedInt64Array()
	if not INTEGERS.has(type):
		return numbers
	var width := width_of(type)
	if width == 8:
		return bytes.to_int64_array()
	var modulus := 1 << 8 * width
	var padded := bytes + PackedByteArray([0, 0, 0])
	for offset in range(0, bytes.size(), width):
		var number := padded.decode_u32(offset) % modulus
		numbers.append(number - modulus if number > INTEGERS[type][2] else number)
	return numbers


static func _flatten(values: Variant) -> Variant:
	var numbers := PackedFloat64Array()
	for value: Variant in values:
		match typeof(value):
			TYPE_FLOAT, TYPE_INT, TYPE_BOOL:
				numbers.append(float(value))
			TYPE_VECTOR2, TYPE_VECTOR2I:
				numbers.append_array([value.x, value.y])
			TYPE_VECTOR3, TYPE_VECTOR3I:
				numbers.append_array([value.x, value.y, value.z])
			_:
				return null
	return numbers
