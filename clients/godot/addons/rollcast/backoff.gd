## A pause that doubles with each failure. Jitter keeps many games from retrying at once.

const MIN_MSEC := 50
const MAX_MSEC := 2000

var _msec := 0
var _until := 0
var _random := RandomNumberGenerator.new()  # The global one may drive a game's seeded logic.


## Starts the next pause, and returns its milliseconds.
func fail() -> int:
	_msec = clampi(2 * _msec, MIN_MSEC, MAX_MSEC)
	var pause := roundi(_msec * _random.randf_range(0.5, 1.0))
	_until = Time.get_ticks_msec() + pause
	return pause


func succeed() -> void:
	_msec = 0
	_until = 0


func is_waiting() -> bool:
	return Time.get_ticks_msec() < _until
