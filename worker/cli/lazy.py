"""A group of commands that imports and builds each one only when it is called or listed."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

# Each command's name, and a call that returns its function, or a Typer app for a group of its own.
Loaders = Mapping[str, Callable[[], Callable[..., Any]]]


@contextmanager
def paused_collector() -> Iterator[None]:
    """Pause the garbage collector while libraries load. They make many objects, and keep them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with `unfreeze`, this moves them to the oldest generation unexamined
        gc.unfreeze()
        gc.enable()


def lazy_group(list_loaders: Callable[[], Loaders]) -> type[TyperGroup]:
    """Return the `cls` for a Typer app whose commands are those that `list_loaders` returns."""

    class LazyGroup(TyperGroup):
        def __init__(self, **attributes: Any) -> None:
            super().__init__(**attributes)
            self.commands = _Commands(list_loaders)  # type: ignore[assignment]

        def list_commands(self, ctx: Any) -> list[str]:
            return list(self.commands)

    return LazyGroup


class _Commands(Mapping[str, Any]):
    def __init__(self, list_loaders: Callable[[], Loaders]) -> None:
        self._list_loaders = list_loaders

    @cached_property
    def _loaders(self) -> Loaders:
        return self._list_loaders()

    @paused_collector()
    def __getitem__(self, name: str) -> Any:
        definition, holder = self._loaders[name](), typer.Typer(add_completion=False)
        if isinstance(definition, typer.Typer):
            holder.add_typer(definition, name=name)
            return get_command(holder).commands[name]  # type: ignore[attr-defined]
        holder.command(name)(definition)
        return get_command(holder)

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)
