"""Wall time from a table to 1,000 explanations, beside boosting and an EBM, with no settings."""

from common import make_parser
from timing import Worker


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3000, 15_475])
    args = parser.parse_args()
    print("| rows | model | fit | 1,000 explanations | in all | test log loss |")
    print("|---" * 6 + "|")
    with Worker(args.data, one_thread=False) as worker:
        for n_rows in args.rows:
            for name in ("Pear", "boosting", "EBM"):
                found = worker.ask("choice", name, n_rows)
                times = [found["fit"], found["explanations"], found["fit"] + found["explanations"]]
                cells = " | ".join(f"{each:.2f}" for each in times)
                print(f"| {n_rows:,} | {name} | {cells} | {found['loss']:.3f} |", flush=True)


if __name__ == "__main__":
    main()
