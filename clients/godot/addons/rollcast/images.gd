## Turns an Image into one agent's tensor: [height, width], or that with channels last or first.

const Tensors := preload("tensors.gd")

const BYTE_FORMATS := {1: Image.FORMAT_L8, 3: Image.FORMAT_RGB8, 4: Image.FORMAT_RGBA8}
const FLOAT_FORMATS := {1: Image.FORMAT_RF, 3: Image.FORMAT_RGBF, 4: Image.FORMAT_RGBAF}


## The pixels as uint8, or as float32 from 0 to 1. They are empty if the image does not fit `shape`.
## This changes `image`.
static func to_bytes(image: Image, type: Tensors.Type, shape: PackedInt64Array) -> PackedByteArray:
	var size := PackedInt64Array([image.get_height(), image.get_width()])
	var channels := 0
	var is_channels_first := false
	if shape == size:
		channels = 1
	elif shape.size() == 3 and shape.slice(0, 2) == size and BYTE_FORMATS.has(shape[2]):
		channels = shape[2]
	elif shape.size() == 3 and shape.slice(1) == size:
		channels = shape[0]
		is_channels_first = true
	if not BYTE_FORMATS.has(channels) or (image.is_compressed() and image.decompress() != OK):
		return PackedByteArray()

	var formats := BYTE_FORMATS if type == Tensors.Type.UINT8 else FLOAT_FORMATS
	image.clear_mipmaps()
	if channels == 1 and image.get_format() != Image.FORMAT_RF:
		image.convert(Image.FORMAT_L8)  # Going straight to one float would keep only the red.
	image.convert(formats[channels])
	if is_channels_first and channels > 1:
		# Seen as [pixels, channels], the engine transposes it far faster than a script could.
		image = Image.create_from_data(channels, size[0] * size[1], false, formats[1], image.get_data())
		image.rotate_90(COUNTERCLOCKWISE)
		image.flip_y()
	return image.get_data()
