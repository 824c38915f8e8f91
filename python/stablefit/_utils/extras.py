from importlib.util import find_spec


def require(module: str, extra: str, user: str) -> None:
    """Raise an ImportError that says how to get an optional dependency."""
    if find_spec(module) is None:
        raise ImportError(
            f"{user} needs {module}. Install stablefit's {extra!r} extra: in its source folder, "
            f'pip install ".[{extra}]".',
            name=module,
        )
