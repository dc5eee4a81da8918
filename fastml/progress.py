"""The bar that a long fit shows under `verbose`, in a terminal or a notebook."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def loss_bar(verbose: bool | int, unit: str, most: int | None = None) -> Iterator[Callable[[float], None]]:
    """Yields the function to call with the loss after each step. `most` bounds the steps, if it is known."""
    if not verbose:
        yield lambda loss: None
        return

    with warnings.catch_warnings():  # a notebook without widgets gets a bar of text, and needs no warning
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    with tqdm(total=most, unit=unit) as bar:

        def advance(loss: float) -> None:
            bar.set_postfix_str(f"loss={loss:.6g}", refresh=False)
            bar.update()

        yield advance
        if most is not None:  # stopping early is success, but a notebook paints an unfinished bar red
            bar.total = bar.n
