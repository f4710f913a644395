"""Prints made-up support messages as CSV, for docs/tutorial.md. The argument is how many."""

import csv
import itertools
import random
import sys

OPENINGS = ["", "Hello, ", "Hi there, ", "Good morning, ", "Sorry, but ", "Urgent: "]
ENDINGS = [".", ". Can you help?", ". Thanks.", " again.", ". What now?", ". Please advise."]
PROBLEMS = {
    "billing": [
        "my invoice is wrong",
        "you took the money two times",
        "the refund never came",
        "my card was declined",
        "there is a fee that I do not know",
        "the price went up without notice",
    ],
    "delivery": [
        "my parcel is late",
        "the box arrived damaged",
        "the tracking page shows nothing",
        "it went to the wrong address",
        "the courier did not ring",
        "half of the order is missing",
    ],
    "account": [
        "my password does not work",
        "the login code never comes",
        "my profile is locked",
        "the reset link has expired",
        "someone changed my email address",
        "the app signs me out",
    ],
}

rows = [
    (f"{opening}{problem}{ending}", category)
    for category, problems in PROBLEMS.items()
    for opening, problem, ending in itertools.product(OPENINGS, problems, ENDINGS)
]
random.Random(0).shuffle(rows)
csv.writer(sys.stdout).writerows([("Message", "Category"), *rows[: int(sys.argv[1])]])
