@tool
extends EditorPlugin
## Lists the add-on in the project's settings. RollcastCrowd registers itself, with class_name.
