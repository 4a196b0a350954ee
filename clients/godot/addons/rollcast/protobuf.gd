## The part of protobuf's wire format that policy.proto needs.

enum WireType { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 }

const Protobuf := preload("protobuf.gd")  # Inner classes reach `varint` by this name.


## A negative number stands for the uint64 with the same bits, as an object's instance id does.
static func varint(value: int) -> PackedByteArray:
	var bytes := PackedByteArray()
	if value < 0:  # GDScript does not shift negative numbers.
		bytes.append(value & 0x7F | 0x80)
		value = (value & 0x7FFF_FFFF_FFFF_FFFF) >> 7 | 1 << 56
	while value > 0x7F:
		bytes.append(value & 0x7F | 0x80)
		value >>= 7
	bytes.append(value)
	return bytes


## Builds a message. Zeros and empty values are left out, as protobuf does.
class Writer:
	var data := PackedByteArray()

	func integer(field: int, value: int) -> void:
		if value != 0:
			data.append_array(Protobuf.varint(field << 3 | WireType.VARINT))
			data.append_array(Protobuf.varint(value))

	func integers(field: int, values: PackedInt64Array) -> void:
		var packed := PackedByteArray()
		for value in values:
			packed.append_array(Protobuf.varint(value))
		bytes(field, packed)

	func bytes(field: int, value: PackedByteArray) -> void:
		if not value.is_empty():
			element(field, value)

	## One element of a repeated field, which counts even if it is empty.
	func element(field: int, value: PackedByteArray) -> void:
		data.append_array(Protobuf.varint(field << 3 | WireType.BYTES))
		data.append_array(Protobuf.varint(value.size()))
		data.append_array(value)

	func text(field: int, value: String) -> void:
		bytes(field, value.to_utf8_buffer())


## A parsed message. A field that is absent reads as zero or as empty.
class Reader:
	var is_valid := true

	var _integers := {}  # By field number.
	var _records := {}  # By field number: an Array of PackedByteArray.
	var _data: PackedByteArray
	var _offset := 0

	func _init(data: PackedByteArray) -> void:
		_data = data
		while is_valid and _offset < data.size():
			var key := _read_varint()
			var field := (key & 0xFFFF_FFFF) >> 3
			match key & 7:
				WireType.VARINT:
					_integers[field] = _read_varint()
				WireType.BYTES:
					if not _records.has(field):
						_records[field] = []
					_records[field].append(_read_bytes(_read_varint()))
				WireType.FIXED64:
					_read_bytes(8)
				WireType.FIXED32:
					_read_bytes(4)
				_:
					is_valid = false

	func has(field: int) -> bool:
		return _records.has(field)

	func integer(field: int) -> int:
		return _integers.get(field, 0)

	func integers(field: int) -> PackedInt64Array:
		var values := PackedInt64Array()
		for packed: PackedByteArray in _records.get(field, []):
			_data = packed
			_offset = 0
			while is_valid and _offset < packed.size():
				values.append(_read_varint())
		return values

	func bytes(field: int) -> PackedByteArray:
		return _records[field][-1] if has(field) else PackedByteArray()

	func text(field: int) -> String:
		return bytes(field).get_string_from_utf8()

	func texts(field: int) -> PackedStringArray:
		var found := PackedStringArray()
		for record: PackedByteArray in _records.get(field, []):
			found.append(record.get_string_from_utf8())
		return found

	func message(field: int) -> Reader:
		return Reader.new(bytes(field))

	func messages(field: int) -> Array[Reader]:
		var found: Array[Reader] = []
		for record: PackedByteArray in _records.get(field, []):
			found.append(Reader.new(record))
		return found

	func _read_varint() -> int:
		var value := 0
		var shift := 0
		while shift < 64 and _offset < _data.size():
			var byte := _data[_offset]
			_offset += 1
			value |= (byte & 0x7F) << shift
			if byte < 0x80:
				return value
			shift += 7
		is_valid = false
		return 0

	func _read_bytes(count: int) -> PackedByteArray:
		if count < 0 or count > _data.size() - _offset:
			is_valid = false
			return PackedByteArray()
		_offset += count
		return _data.slice(_offset - count, _offset)
