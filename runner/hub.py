"""Turns the ways in which the Hugging Face hub can say no into one clear line."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.errors import RunError, one_line


@contextmanager
def explained(repository: str, kind: str, offline_hint: str) -> Iterator[None]:
    from huggingface_hub import errors, logging

    logging.set_verbosity_error()  # or each retry prints lines of its own
    try:
        yield
    except (OSError, ValueError) as error:
        chain: list[BaseException] = [error]
        while chain[-1].__cause__:
            chain.append(chain[-1].__cause__)
        if any(isinstance(link, errors.GatedRepoError) for link in chain):
            cause = "it is gated; ask for access on its hub page, then run `hf auth login`"
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            cause = "there is no such folder or hub repository; for a private one, run `hf auth login`"
        elif isinstance(error, errors.LocalEntryNotFoundError | ConnectionError):
            cause = f"the hub is unreachable or refused it ({one_line(chain[-1])}); {offline_hint}"
        else:
            cause = one_line(error)
        raise RunError(f"cannot load {kind} '{repository}': {cause}") from error
