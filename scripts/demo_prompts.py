"""The templated prompts that the demo drafter is trained on, and the held-out ones that ship with it."""

import random
from itertools import product
from pathlib import Path

TRAINED = Path(__file__).parent.parent / "tests" / "trained"
"""The DSpark and EAGLE-3 drafters that were trained on these prompts."""
SEED = 7
HELD_OUT = {"code": 10, "maths": 10, "explain": 4}
TRAINING = {"code": 520, "maths": 500, "explain": 100}

CODE_REQUESTS = (
    "Write a Python function that {}.",
    "Give me a Python function that {}.",
    "Show Python code that {}.",
    "I need a short Python function which {}.",
)
ACTIONS = (
    "sums", "sorts", "reverses", "counts", "prints", "averages", "shuffles", "squares", "doubles", "joins",
    "finds the largest of", "finds the smallest of", "removes duplicates from", "returns the first of",
)  # fmt: skip
DATA = (
    "a list of numbers", "a list of names", "the words in a sentence", "the keys of a dictionary",
    "the odd numbers in a list", "the positive numbers in a list", "the letters of a word", "the items of a tuple",
    "the lines of a text", "the digits of a number", "the columns of a table", "the values of a dictionary",
)  # fmt: skip
SUMS = (
    "A shop has {a} {things} and sells {b}. How many {things} are left?",
    "Mia has {a} {things} and gets {b} more. How many {things} does she have now?",
    "There are {b} boxes with {a} {things} in each. How many {things} are there in total?",
    "Sam had {a} {things} and gave away {b}. How many {things} does he have left?",
    "A shelf holds {a} {things}. We add {b} more. How many {things} are on the shelf now?",
)
THINGS = ("apples", "books", "pencils", "marbles", "cookies", "cups", "toys", "cards", "oranges", "stickers")
QUESTIONS = ("What is {}?", "Explain {} in simple terms.", "Briefly describe {}.", "Why is {} important?")
TOPICS = (
    "gravity", "inflation", "democracy", "evolution", "electricity", "recycling", "encryption", "photosynthesis",
    "machine learning", "climate change", "the water cycle", "the internet", "a database", "an algorithm",
    "a compiler", "a computer virus", "the immune system", "solar energy", "friction", "exercise", "sleep",
    "teamwork", "cloud computing", "an operating system", "biodiversity", "nutrition", "probability", "recursion",
    "version control", "magnetism", "education", "trade", "a neural network", "the scientific method", "DNA",
    "wind power",
)  # fmt: skip


def split() -> tuple[list[str], list[dict[str, str]]]:
    """The training prompts, and held-out rows (`prompt`, `category`) with the categories interleaved."""
    pools = {
        "code": [ask.format(f"{action} {data}") for ask, action, data in product(CODE_REQUESTS, ACTIONS, DATA)],
        "maths": [
            ask.format(a=a, b=b, things=things)
            for ask, a, b, things in product(SUMS, range(11, 60), range(2, 10), THINGS)
        ],
        "explain": [ask.format(topic) for ask, topic in product(QUESTIONS, TOPICS)],
    }
    chance = random.Random(SEED)
    training: list[str] = []
    ranked: list[tuple[int, str, str]] = []
    for category, pool in pools.items():
        drawn = chance.sample(pool, HELD_OUT[category] + TRAINING[category])
        ranked += [(rank, category, prompt) for rank, prompt in enumerate(drawn[: HELD_OUT[category]])]
        training += drawn[HELD_OUT[category] :]
    return training, [{"prompt": prompt, "category": category} for _, category, prompt in sorted(ranked)]


LETTERS = ("Write a short email to {} about {}.", "Draft a polite message to {} regarding {}.")
READERS = (
    "my landlord", "a customer", "my manager", "a supplier", "the support team", "a new colleague", "my teacher",
    "our neighbours", "the bank", "a hotel", "a job applicant", "my doctor", "an old friend", "the city council",
)  # fmt: skip
MATTERS = (
    "a late payment", "moving our meeting", "a missing parcel", "next week's visit", "a change of address",
    "a broken heater", "cancelling an order", "a wrong invoice", "the holiday schedule", "a lost key", "a refund",
    "a delayed project", "renewing the contract", "a parking problem", "an upcoming party", "a forgotten password",
)  # fmt: skip


def letters() -> list[str]:
    """Prompts of a kind that the demo drafter was never trained on, each with another reader or matter."""
    chance = random.Random(SEED)
    cases = list(product(READERS, MATTERS))
    return [chance.choice(LETTERS).format(*case) for case in chance.sample(cases, len(cases))]
