import pandas as pd

EDITION = 0


def main() -> str:
    total = pd.DataFrame({"price": [20, 22]})["price"].sum()
    return f"{total} {EDITION}"
