extends SceneTree
## Runs the example's scene, and prints where its character starts and where it comes to rest.

const MAX_FRAMES := 3600


func _initialize() -> void:
	var scene: PackedScene = load(ProjectSettings.get_setting("application/run/main_scene"))
	var chaser := scene.instantiate()
	root.add_child(chaser)
	var start: float = chaser.position.distance_to(chaser.target)
	for frame in MAX_FRAMES:
		await physics_frame
		if chaser.position.distance_to(chaser.target) < 15 and chaser.velocity.length() < 0.1:
			break
	print(JSON.stringify({"start": start, "end": chaser.position.distance_to(chaser.target)}))
	quit()
