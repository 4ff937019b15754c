"""Random mutations of JSON documents and bytes, for fuzz tests."""

EDGE_CASE_NUMBERS = [
    True,
    -1,
    0,
    1,
    2,
    3,
    19,
    2**31 - 1,
    2**31,
    2**61,
    2**63 - 1,
    2**64,
    1e308,
    float("nan"),
    0.5,
]
EDGE_CASE_MOVES = [
    "pass",
    "bid 2",
    "rob",
    "double",
    "BR",
    "3",
    "33334444",
    "10",
    "fold",
    "call",
    "raise 1",
    "resign",
]
EDGE_CASE_STRINGS = [
    "",
    *EDGE_CASE_MOVES,
    f"raise {2**63}",
    "A1",
    "T19",
    "\x00",
    "\udc00",
    "\n{}%s",
    "三",
    "²",
    "3" * 200,
]
EDGE_CASE_VALUES = [
    None,
    *EDGE_CASE_NUMBERS,
    *EDGE_CASE_STRINGS,
    [],
    [[]],
    [None],
    ["pass"] * 200,
    {},
    {"a": 1},
]


def mutate_document(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key = rng.choice([*keys, *(key for key in keys if isinstance(value[key], dict | list))])
        mutated, random_fraction = value.copy(), rng.random()
        if random_fraction < 0.15:
            del mutated[key]
        elif random_fraction < 0.3 and isinstance(value, list):
            mutated.insert(rng.randint(0, len(value)), value[key])
        else:
            mutated[key] = mutate_document(value[key], rng)
        return mutated
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float) and rng.random() < 0.5:
        return value + rng.choice([-2, -1, 1, 2])
    if isinstance(value, str) and value and rng.random() < 0.6:
        index = rng.randrange(len(value))
        return value[:index] + rng.choice("0123456789TJQKABRs") + value[index + 1 :]
    return rng.choice(EDGE_CASE_VALUES)


def mutate_bytes(content, rng):
    mutated = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        index, source_index = rng.randrange(len(mutated)), rng.randrange(len(content))
        replacements = [rng.randrange(256)], [rng.choice(b"\x01\x02359K-.e")], b"9" * 30, b""
        replacement = rng.choice([*replacements, content[source_index : source_index + rng.randint(1, 20)]])
        mutated[index : index + rng.randint(0, 2)] = replacement
    return bytes(mutated)
