import json
import pickle
import re
from copy import deepcopy
from pathlib import Path

import pytest

from sklearn_pear.report import Report
from sklearn_pear.report._findings import share, whole_points
from sklearn_pear.report._report import Axis

# What to_dict gave in version 0.1.0, for a classifier with training rows.
RELEASED = json.loads(Path(__file__).with_name("released_report.json").read_text("utf-8"))
MARKUP = "<script>alert(1)</script>"


def test_a_report_of_version_0_1_still_renders():
    page = Report(RELEASED).to_html()
    assert "What consensus changed" in page and page.count('class="card"') == 3


def test_a_pickle_of_version_0_1_opens_whole_and_keeps_its_meaning():
    report = pickle.loads(Path(__file__).with_name("released_report.pkl").read_bytes())
    before = report.to_dict()
    page = report.to_html()
    for words in ("The decision", "Segments", "“in use”", "Row ", "LIME and SHAP: largest value"):
        assert words in page
    assert "LIME and SHAP: first reason" not in page and report.to_dict() == before


def test_a_pickle_of_version_0_2_keeps_its_findings_and_figures():
    report = pickle.loads(Path(__file__).with_name("released_report_0_2.pkl").read_bytes())
    before = report.to_dict()
    page = report.to_html()
    assert repr(report).splitlines() == [f"{x['level']}: {x['text']}" for x in before["findings"]]
    for words in ("<b>Fine.</b>", "fits under different seeds", "Largest value", "IntGrad: pairs"):
        assert words in page
    assert "<h2>The decision</h2>" not in page and report.to_dict() == before


def test_a_finding_has_at_most_two_sentences_and_five_figures(claims):
    assert claims.found["findings"]
    for finding in claims.found["findings"]:
        assert len(re.findall(r"\.( |$)", finding["text"])) <= 2
        assert len(re.findall(r"\d[\d.,]*", finding["text"])) <= 5


def test_the_parts_come_in_a_reviewers_order(claims):
    headings = re.findall("<h2>(.*?)</h2>", claims.report.to_html())
    assert headings[:6] == [
        "The decision",
        "Findings",
        "What was bought, and at what price",
        "Whether LIME and SHAP name the same first reason",
        "The decisions at the cut-off",
        "Segments",
    ]


def test_a_figure_has_one_format_wherever_it_stands(claims):
    loss = claims.found["trade"]["model"]["loss"]
    text = re.sub("<svg.*?</svg>|<[^>]*>", " ", claims.report.to_html(), flags=re.DOTALL)
    numbers = re.findall(r"\d+\.\d+", text)
    assert numbers.count(f"{loss:.2f}") >= 2  # the comparison and the scores
    assert not {f"{loss:.3f}", f"{loss:.4f}"} & set(numbers)


def test_the_names_of_models_segments_and_reasons_stay_text(claims):
    text = json.dumps(claims.found)
    for name in ("in use", "west", "speed"):
        text = text.replace(name, f"{MARKUP}{name}")
    page = Report(json.loads(text)).to_html()
    assert "<script" not in page and "&lt;/script&gt;west" in page


def test_a_small_effect_fills_its_chart(claims):
    summary = deepcopy(claims.found)
    column = summary["columns"][0]
    column["effect"] = [10 + place / 1000 for place in column["places"]]
    card = Report(summary).to_html().split('class="card"')[1]
    points = re.search('class="own" points="(.*?)"', card)[1].split()
    heights = [float(point.split(",")[1]) for point in points]
    assert heights[0] - heights[-1] > 40  # of 82
    assert ">10.0010<" in card and f">{column['grid'][-1]}<" in card


@pytest.mark.parametrize(
    "values", [[0.2, 0.2], [0, 0], [0.31, 0.3101], [-4e6, 9e6], [1e-12, 3e-12]]
)
def test_an_axis_spans_its_values_with_distinct_labels(values):
    axis = Axis(values, is_probability=False)
    assert all(0 <= round(axis.place(value), 9) <= 1 for value in values)
    assert len({axis.label(tick) for tick in axis.ticks}) == len(axis.ticks) > 1


def test_a_few_rows_are_not_shown_as_none_or_all():
    assert [share(rows / 200) for rows in (0, 1, 199, 200)] == ["0%", "<1%", ">99%", "100%"]


def test_rounded_parts_add_up():
    assert whole_points([0.104, 0.103, 0.103]) == [11, 10, 10]
