"""Tell SQLite's planner what PostgreSQL's learns from statistics."""

from typing import Any

from sqlalchemy import Boolean
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class Likely(FunctionElement[bool]):
    """A condition that most rows meet. By its index, each page would sort all of them again."""

    type, inherit_cache, _is_implicitly_boolean = Boolean(), True, True


@compiles(Likely)
def _as_it_is(element: Likely, compiler: SQLCompiler, **options: Any) -> str:
    hint = "likely" if compiler.dialect.name == "sqlite" else ""
    return f"{hint}({compiler.process(element.clauses, **options)})"
