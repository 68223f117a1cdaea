"""Numbers as any spreadsheet reads them."""


def as_number(number: float | None) -> str:
    """A plain decimal of up to 12 places: no exponent, and none of a float's noise."""
    if not isinstance(number, float):
        return "" if number is None else str(number)
    digits = len(str(int(number)))
    # A float holds 15 digits, and what it prints beyond them is noise.
    whole, _, places = f"{number:.{max(min(12, 15 - digits), 1)}f}".partition(".")
    return f"{whole}.{places.rstrip('0') or '0'}"
