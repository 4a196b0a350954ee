extends Node2D

const ID := 1
const PIXELS_PER_UNIT := 300.0  # The policy learned on a field that is 2 units wide.

var crowd := RollcastCrowd.new()
var target := Vector2(400, 250)
var velocity := Vector2.ZERO


func _ready() -> void:
	crowd.address = "ws://127.0.0.1:8000"
	crowd.policy = "chase"
	add_child(crowd)
	crowd.spawn(ID)


func _physics_process(delta: float) -> void:
	var action: Variant = crowd.action(ID)
	if action != null:
		velocity = 0.9 * velocity + 0.1 * Vector2(action[0], action[1])
		position += velocity * PIXELS_PER_UNIT * delta
	crowd.submit(ID, [(target - position) / PIXELS_PER_UNIT, velocity])


func _input(event: InputEvent) -> void:
	if event is InputEventMouseButton:
		target = event.position


func _draw() -> void:
	draw_circle(Vector2.ZERO, 12, Color.ORANGE)
