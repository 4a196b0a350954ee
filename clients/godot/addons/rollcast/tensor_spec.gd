## The name, type and shape of one agent's array, as the server describes it.

const Images := preload("images.gd")
const Protobuf := preload("protobuf.gd")
const Tensors := preload("tensors.gd")

const ANY_LENGTH := -1
const TENSOR_DATA := 3
const TENSOR_STRINGS := 5

var name: String
var type: Tensors.Type
## It has no axis for agents.
var shape: PackedInt64Array
## The number of elements, or ANY_LENGTH.
var size := 1


func _init(message: Protobuf.Reader) -> void:
	name = message.text(1)
	type = message.integer(2) as Tensors.Type
	shape = message.integers(3)
	for length in shape:
		size = ANY_LENGTH if ANY_LENGTH in [length, size] else size * length


func _to_string() -> String:
	return "%s%s" % [Tensors.type_name(type), shape]


## One agent's bytes, from what `Tensors.copy` made, or else a String that says what is wrong.
func encode_row(value: Variant) -> Variant:
	if value == null:
		return _expected("not flat numbers: it has a null, a nested array or another type")
	if value is String:
		if type != Tensors.Type.STRING:
			return _expected("a String")
		var row := Protobuf.Writer.new()
		row.element(TENSOR_STRINGS, value.to_utf8_buffer())
		return row.data
	if value is Image:
		return _encode_image(value)
	if type == Tensors.Type.STRING:
		return _expected("numbers")
	if value.is_empty() or (size != ANY_LENGTH and value.size() != size):
		return _expected("%d numbers" % value.size())
	if value is PackedByteArray and Tensors.is_float(type):
		return _expected("bytes, which are usually unscaled pixels")
	var bytes := Tensors.to_bytes(value, type)
	if bytes.is_empty():
		return _expected("a number that does not fit that type: a fraction, or out of range")
	return bytes


## A Tensor message, from the joined rows of `count` agents.
func encode_tensor(rows: PackedByteArray, count: int) -> PackedByteArray:
	var tensor := Protobuf.Writer.new()
	tensor.integer(1, type)
	if size == ANY_LENGTH:
		@warning_ignore("integer_division")
		tensor.integers(2, [count, rows.size() / Tensors.width_of(type) / count])
	else:
		tensor.integers(2, PackedInt64Array([count]) + shape)
	if type == Tensors.Type.STRING:
		tensor.data.append_array(rows)
	else:
		tensor.bytes(TENSOR_DATA, rows)
	return tensor.data


func _encode_image(image: Image) -> Variant:
	if type == Tensors.Type.UINT8 or type == Tensors.Type.FLOAT32:
		var pixels := Images.to_bytes(image, type, shape)
		if not pixels.is_empty():
			return pixels
	return _expected("an Image %d high and %d wide" % [image.get_height(), image.get_width()])


func _expected(found: String) -> String:
	return "%s must be %s, but is %s." % [name, self, found]
