"""What a compute program needs of a device, read from its text.

Drivers do not tell how much shared memory a program takes, and enforce only their own limits.
"""

import math
import re
from typing import NamedTuple


class Needs(NamedTuple):
    group_size: tuple[int, int, int]
    shared_bytes: int
    storage: list[int]  # binding points
    images: int
    samplers: int
    extensions: list[str]


class Constants(dict):
    """Macros and integer constants: name to parameters (or None) and text."""

    def value(self, text):
        text = re.sub(r"\b(\d+)u\b", r"\1", text.strip()).replace("/", "//")
        text = re.sub(r"!(?!=)", " not ", text).replace("&&", " and ").replace("||", " or ")
        text = re.sub(r"^([^?]+)\?([^:]+):(.+)$", r"(\2) if (\1) else (\3)", text.strip())
        names = {name: self._meaning(name) for name in re.findall(r"\w+", text) if name in self}
        return eval(text, {"uint": int, **names})

    def _meaning(self, name):
        parameters, text = self[name]
        if parameters is None:
            return self.value(text)

        def call(*values):
            bound = zip(re.findall(r"\w+", parameters), values, strict=True)
            return Constants(self | {key: (None, str(value)) for key, value in bound}).value(text)

        return call


def _preprocess(text):
    """The lines that `#if` leaves, and the macros."""
    lines, constants = [], Constants()
    branches = []  # of each open `#if`: whether this branch is taken, and whether any was
    for line in re.sub(r"//.*", "", text).replace("\\\n", " ").splitlines():
        directive, rest = re.match(r"\s*(#\w+)?(.*)", line).groups()
        if directive == "#ifdef":
            directive, rest = "#if", f"defined({rest.strip()})"
        rest = re.sub(r"defined\((\w+)\)", lambda name: str(int(name[1] in constants)), rest)
        if directive == "#if":
            branches.append((False, not all(taken for taken, _ in branches)))
        if directive in ("#if", "#elif", "#else"):
            taken = not branches[-1][1] and bool(constants.value(rest.strip() or "1"))
            branches[-1] = taken, taken or branches[-1][1]
        elif directive == "#endif":
            branches.pop()
        elif all(taken for taken, _ in branches):
            if directive == "#define":
                name, parameters, body = re.match(r" (\w+)(\(.*?\))?(.*)", rest).groups()
                constants[name] = parameters, body
            else:
                lines.append(line)
    return "\n".join(lines), constants


def _declarators(text):
    return [part.strip() for part in re.split(r",(?![^()]*\))", text)]


def _bytes(kind):
    """With three components padded to four, as a driver may."""
    width = re.fullmatch(r"float|u?int|bool|[iub]?vec(\d)", kind)[1]
    return {None: 4, "2": 8, "3": 16, "4": 16}[width]


def needs(text):
    text, constants = _preprocess(text)
    text = re.sub(
        r"(?<=uniform )\w+", lambda kind: constants.get(kind[0], ["", kind[0]])[1].strip(), text
    )
    for declared in re.findall(r"^\s*const u?int (.+?);", text, re.M | re.S):
        for name, _, body in (part.partition(" = ") for part in _declarators(declared)):
            constants.setdefault(name, (None, body))
    sizes = dict(re.findall(r"local_size_(\w) = ([^,;]+?)(?:,|\) in;)", text))
    shared = sum(
        _bytes(kind) * math.prod(map(constants.value, re.findall(r"\[(.+?)\]", declarator)))
        for kind, declared in re.findall(r"\bshared (\w+) (.+?);", text, re.S)
        for declarator in _declarators(declared)
    )
    storage = [int(n) for n in re.findall(r"binding = (\d+)\)[\w ]*\bbuffer\b", text)]
    assert len(storage) == len(re.findall(r"\bbuffer\b", text)), "a block has no binding"
    return Needs(
        tuple(constants.value(sizes.get(axis, "1")) for axis in "xyz"),
        shared,
        storage,
        len(re.findall(r"\buniform [iu]?image", text)),
        len(re.findall(r"\buniform [iu]?sampler", text)),
        re.findall(r"#extension.*", text),
    )
