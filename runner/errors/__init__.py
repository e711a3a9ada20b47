"""The error that users see as one line, without a traceback."""


class RunError(Exception):
    """Bad input, or a run that went wrong in a way that the message explains."""


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


def check_layer(layer: int, count: int) -> None:
    if layer >= count:
        raise RunError(f"there is no layer {layer}: the model's blocks are numbered 0 to {count - 1}")
