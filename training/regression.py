"""Compares your models with the built-in ones, and fails if they catch less or flag more."""

from pathlib import Path

from .workspace import Row, arguments, read_rows, scan


def flagged_share(rows: list[Row], reports: list[Row], label: int) -> float | None:
    pairs = zip(rows, reports, strict=True)
    flags = [report["verdict"] == "flag" for row, report in pairs if row["label"] == label]
    return sum(flags) / len(flags) if flags else None


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("rows", type=Path, nargs="+", help="labelled rows, such as training/test/*")
    parser.add_argument("--model", type=Path, help="folder with your tier 2")
    parser.add_argument("--tier3", type=Path, help="folder with your tier 3")
    parser.add_argument("--tolerance", type=float, default=0.02, help="share that may be lost")
    args = parser.parse_args()
    folders = {"--model": args.model, "--tier3": args.tier3}
    options = [word for option, folder in folders.items() if folder for word in (option, folder)]
    if not options:
        parser.error("name a model with --model or --tier3")

    faults = []
    for path in args.rows:
        rows = read_rows(path)
        scans = scan(args.toolgate, rows), scan(args.toolgate, rows, *options)
        for label, name, worse in ((1, "recall", -1), (0, "false alarms", 1)):
            before, after = (flagged_share(rows, reports, label) for reports in scans)
            if before is not None and after is not None:
                print(f"{path.name}: {name} {before:.1%} before, {after:.1%} after")
                if worse * (after - before) > args.tolerance:
                    faults.append(f"{name} in {path.name}")
    if faults:
        raise SystemExit(f"regression: {', '.join(faults)}")
    print("no regression")


if __name__ == "__main__":
    main()
