"""Test loss and agreement on ten tables that no setting was chosen on. Run it again to resume."""

from common import make_job_parser
from everyday import UNSEEN
from trials import print_trials, run_trials


def main() -> None:
    args = make_job_parser(__doc__, needs_data=False).parse_args()
    results = run_trials(UNSEEN, ["defaults", "LIME-SHAP, top"], args)
    print_trials("Unseen tables", results, ["kept", "LIME-SHAP first"])


if __name__ == "__main__":
    main()
