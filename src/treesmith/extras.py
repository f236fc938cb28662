"""Optional dependencies."""

from importlib.util import find_spec

from treesmith.errors import TreesmithError


def format_install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in a clone of treesmith'


def require_extra(extra: str, *modules: str) -> None:
    """Raise an error that says how to install `extra` unless all its `modules` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise TreesmithError(f"this needs the package {module}: {format_install_hint(extra)}")


def require_full_install(feature: str) -> None:
    """Raise an error if treesmith was installed for scoring only, without its dependencies."""
    for module in "jinja2", "msgspec", "platformdirs", "typer":
        if find_spec(module) is None:
            raise TreesmithError(
                f"{feature} needs the package {module}; an install with only NumPy and cffi "
                "can use treesmith.Predictor, and `pip install .` in a clone adds the rest"
            )
