"""Makes a program's functions travel to processes that cannot import them."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

import cloudpickle

from shardjoin.plan.core.errors import UserError


def program_file() -> Path | None:
    """None in a notebook or at a prompt."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return Path(file) if file else None


def pickled(job: str, orders: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(orders))
    except (pickle.PicklingError, TypeError, ValueError, NotImplementedError) as error:
        fix = "Open connections, files and locks inside the function, or pass runtime='inline'."
        raise UserError(job, f"a function cannot be sent to Ray: {error}.", fix) from None


@contextmanager
def with_own_modules() -> Iterator[None]:
    """Within this, a pickle holds the modules beside the program, which a standing cluster cannot import."""
    known = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in _modules_beside_the_program():
            if module.__name__ not in known:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _modules_beside_the_program() -> list[ModuleType]:
    folder = (program_file() or Path("notebook")).resolve().parent
    found = (
        (name, getattr(module, "__file__", None), module)
        for name, module in list(sys.modules.items())
        if "." not in name
    )
    return [
        module
        for name, file, module in found
        if file and getattr(module, "__name__", None) == name != __package__
        if Path(file).resolve() in (folder / f"{name}.py", folder / name / "__init__.py")
    ]
