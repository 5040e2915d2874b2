"""What `verbose` shows of a fit's steps before and after the network's epochs."""

from tqdm import tqdm


def show_stage(name: str, verbose: bool | int) -> tqdm:
    """A context with one line: the stage, its time so far, and any `set_postfix_str`."""
    return tqdm(desc=name, bar_format="{desc}: {elapsed}{postfix}", disable=not verbose)
