"""The check of a keyword that takes one of a few values."""


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        options = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is unknown. Pass one of {options}.")
