"""Inert objects that take the place of a pickle's classes and functions."""

from typing import Any, ClassVar, Self


class Placeholder:
    """An object of a class that is never imported. It records its arguments and its state."""

    origin: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    items: list[Any]

    def __new__(cls, *args: Any, **_: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.state, self.items = args, {}, []
        return self

    def __call__(self, *args: Any) -> "Placeholder":
        return Placeholder(self, *args)

    def append(self, item: Any) -> None:
        self.items.append(item)

    add = append

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def __repr__(self) -> str:
        return f"<{self.origin}>"


def placeholder_class(module: str, name: str) -> type[Placeholder]:
    """A `Placeholder` class that remembers which class it stands for."""
    return type("Placeholder", (Placeholder,), {"origin": f"{module}.{name}"})


def origin_of(thing: object) -> str:
    """The dotted name of a pickled class, or of an object's class; empty for plain data."""
    if isinstance(thing, Placeholder):
        if thing.origin.endswith("._class_setstate"):
            return origin_of(thing.args[0])
        if thing.origin.endswith("._make_skeleton_class"):  # cloudpickle's class by value
            return f"__main__.{thing.args[1]}"
        return thing.origin
    return thing.origin if isinstance(thing, type) and issubclass(thing, Placeholder) else ""


def class_name(thing: object) -> str:
    """The last part of `origin_of(thing)`."""
    return origin_of(thing).rpartition(".")[2]


def attributes(thing: object) -> dict[str, Any]:
    """The attributes of a pickled object; none for anything else."""
    return thing.state if isinstance(thing, Placeholder) and isinstance(thing.state, dict) else {}
