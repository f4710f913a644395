"""Plays one week of a help desk in tickets.db, for docs/guides/retraining.md.

    python ticket_weeks.py BANKING77_TRAIN_CSV WEEK

Run it for the weeks 1 to 4 in order. The messages and queues are those of Banking77 by PolyAI
(CC BY 4.0), from github.com/PolyAI-LDN/task-specific-datasets. The dates and customers are made up.
"""

import csv
import random
import sqlite3
import sys
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

TICKETS_BY_WEEK = {1: 1500, 2: 1500, 3: 400, 4: 100}
FIRST_DAY = datetime(2026, 3, 2)
CUSTOMERS = 500
NEW_QUEUE = "apple_pay_or_google_pay"  # It opens in week 2.
MERGED_QUEUES = {"card_arrival": "card_delivery_estimate"}  # From week 3 on.
ERASED_CUSTOMER = 17  # In week 4.


def rows_of_week(path, week):
    with Path(path).open(encoding="utf-8", newline="") as file:
        rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)  # The file is grouped by label.
    start = sum(TICKETS_BY_WEEK[earlier] for earlier in range(1, week))
    rows = rows[start : start + TICKETS_BY_WEEK[week]]
    if week == 1:
        rows = [(message, queue) for message, queue in rows if queue != NEW_QUEUE]
    if week >= 3:
        rows = [(message, MERGED_QUEUES.get(queue, queue)) for message, queue in rows]
    return rows


def play(database, rows, week):
    database.execute(
        "CREATE TABLE IF NOT EXISTS tickets "
        "(id INTEGER PRIMARY KEY, created_at TEXT, customer INTEGER, message TEXT, queue TEXT)"
    )
    for number, (message, queue) in enumerate(rows):
        created_at = FIRST_DAY + timedelta(weeks=week - 1 + number / len(rows))
        ticket = (week * 10_000 + number, f"{created_at:%Y-%m-%d %H:%M:%S}", number % CUSTOMERS)
        database.execute(
            "INSERT OR REPLACE INTO tickets VALUES (?, ?, ?, ?, ?)", (*ticket, message, queue)
        )
    print(f"Week {week}: {len(rows):,} new tickets.")
    if week == 4:
        deleted = database.execute("DELETE FROM tickets WHERE customer = ?", [ERASED_CUSTOMER])
        print(f"Deleted the {deleted.rowcount} tickets of customer {ERASED_CUSTOMER}.")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in map(str, TICKETS_BY_WEEK):
        sys.exit(__doc__)
    week = int(sys.argv[2])
    rows = rows_of_week(sys.argv[1], week)
    with closing(sqlite3.connect("tickets.db")) as database, database:
        play(database, rows, week)
