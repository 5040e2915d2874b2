"""Computes everything that a report shows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._checks import derive_seed
from sklearn_pear._refitting._losses import Loss
from sklearn_pear._refitting._twins import chosen_model, fresh_twin
from sklearn_pear._tables._containers import as_table, copy_of, count_rows, take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._wrappers._background import Background
from sklearn_pear._wrappers._prepare import mark_categorical, prepare, sources
from sklearn_pear._wrappers._subject import Subject
from sklearn_pear._wrappers._tracing import Tracer
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._agreement_matrix import PAPER_SIX, explain_twice, matrix_of
from sklearn_pear.inspection._faithfulness import faithfulness_of
from sklearn_pear.inspection._stability import compare_fits
from sklearn_pear.metrics._agreement import pairwise_rank_agreement, resolve_k
from sklearn_pear.report._about import constraints, describe_model
from sklearn_pear.report._agreement import (
    between_rows,
    most_disputed,
    share_of_agreed_reasons,
    with_intervals,
)
from sklearn_pear.report._distortions import fades, jumps, reversals
from sklearn_pear.report._effects import Effects, Probe
from sklearn_pear.report._refits import PLAIN, rivals
from sklearn_pear.report._scores import outputs_of, task_section

# SHAP's time grows with rows times columns, and the packages are slower still.
EXPLAINED_CELLS, MIN_ROWS, PACKAGE_ROWS, PACKAGE_EXACT_COLUMNS = 3000, 30, 40, 8
N_REFITS = 2


@dataclass(frozen=True)
class Study:
    estimator: Any
    X: Any
    y: np.ndarray
    pool: Any  # where backgrounds come from
    positions: np.ndarray  # of the explained rows
    subject: Subject
    targets: np.ndarray
    seed: int

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        y: np.ndarray,
        target: Any,
        pool: Any,
        max_samples: int,
        seed: int,
    ) -> "Study":
        size = min(max_samples, max(MIN_ROWS, EXPLAINED_CELLS // as_table(X).shape[1]))
        positions = np.random.default_rng(seed).permutation(len(y))[:size]
        subject = _subject(estimator, take_rows(X, positions), pool, seed)
        return cls(estimator, X, y, pool, positions, subject, subject.all_targets(target)[0], seed)

    @property
    def methods(self) -> dict[str, Any]:
        return resolve_explainers(PAPER_SIX[-2:] if self.subject.no_gradient else PAPER_SIX)

    @property
    def focus(self) -> int:
        return int(np.bincount(self.targets).argmax())

    def rivals(self, train: Any) -> dict[str, Any]:
        return rivals(self.estimator, train[1], self.seed)

    def task(self, model: Any) -> dict[str, Any]:
        loss = Loss.of(unwrap(self.estimator).final)
        options = {"loss": loss.name, "quantile": loss.quantile}
        return task_section(model, self.X, self.y, self.focus, options)

    def measure(self, train: Any, include_rows: bool, bar: Any) -> dict[str, Any]:
        subject, chain, tracer = self.subject, unwrap(self.estimator), Tracer()
        names, task = subject.feature_names, self.task(self.estimator)
        mark_categorical(
            tracer, chain.final, tracer.through_all(chain.steps, sources(chain, subject.data))
        )
        probe = Probe.of(self.X, tracer.categorical, self.seed)
        effects, twice = probe.ask(self.estimator), {}
        bar.update()
        for label, method in self.methods.items():
            twice[label] = explain_twice(subject, method, self.targets, self.seed)
            bar.update()
        shap, lime = twice["shap"][0], twice["lime"][0]
        agreement = self._agreement(twice) if len(names) > 1 else None
        bar.update()
        k = resolve_k(None, len(names))
        faithful = faithfulness_of(subject, [(self.targets, shap.values)], k, 20, self.seed)
        bar.update()
        refits, others = self._refits(train, probe, effects, shap, bar) if train else (None, {})
        shown = {"effect": effects} | ({"plain_effect": others[PLAIN]} if PLAIN in others else {})
        signs = constraints(
            chain,
            subject,
            subject.task.directions[self.focus] if subject.task.n_outputs == 2 else 1,
        )
        importance = np.abs(shap.values).mean(axis=0)
        columns = [
            {
                "name": names[j],
                "importance": importance[j],
                "constraint": signs[j],
                "is_category": j in probe.codec.values,
                "grid": probe.labels(j),
            }
            | {key: each.curves[j][..., self.focus].mean(axis=1) for key, each in shown.items()}
            for j in np.argsort(-importance, kind="stable").tolist()
        ]
        outputs = outputs_of(self.estimator, take_rows(self.X, self.positions))[
            np.arange(subject.n_rows), self.targets
        ]
        about = describe_model(self.estimator, chain) | {
            "classifies": is_classifier(self.estimator),
            "target": str(subject.task.labels[self.focus]),
            "n_outputs": subject.task.n_outputs,
            "has_one_target": not np.ptp(self.targets),
            "n_rows": len(self.y),
            "n_explained_rows": subject.n_rows,
            "n_background_rows": len(subject.reference.background),
            "seed": self.seed,
        }
        if train:
            about["n_training_rows"] = count_rows(train[0])
        return {
            "task": task,
            "agreement": agreement,
            "columns": columns,
            "disputed": most_disputed(shap, lime, self.positions, outputs)
            if include_rows
            else None,
            "faithfulness": {"k": k, **faithful},
            "refits": refits,
            "about": about,
        }

    def _agreement(self, twice: dict[str, Any]) -> dict[str, Any]:
        subject, seed, score = self.subject, self.seed, pairwise_rank_agreement
        first = {label: both[0] for label, both in twice.items()}
        few = replace(subject, data=take_rows(subject.data, slice(PACKAGE_ROWS)))
        method = "exact" if len(subject.feature_names) <= PACKAGE_EXACT_COLUMNS else "permutation"
        packages = Lime(backend="lime"), Shap(backend="shap", method=method)
        pairs = {
            "LIME and SHAP": (first["lime"], first["shap"]),
            "the lime and shap packages": tuple(
                few.explain(each, self.targets[:PACKAGE_ROWS], seed) for each in packages
            ),
        }
        if "grad" in first:
            pairs["Grad and IntGrad"] = first["grad"], first["intgrad"]
        half = take_rows(
            self.pool,
            sample_rows(count_rows(self.pool), (count_rows(self.pool) + 1) // 2, seed + 1),
        )
        other = _subject(self.estimator, take_rows(self.X, self.positions), half, seed + 1)
        matrix = matrix_of(twice, score)
        moved = {
            label: score(first[label], other.explain(self.methods[label], self.targets, seed))
            for label in ("lime", "shap")
        }
        return {
            "pairs": {name: with_intervals(a, b, seed) for name, (a, b) in pairs.items()},
            "matrix": matrix.to_dict(),
            "between_rows": between_rows(first["lime"].values, first["shap"].values),
            "agreed_reasons": share_of_agreed_reasons(first["lime"], first["shap"]),
            "meaning": {
                label: {
                    "itself": matrix.loc[label, label],
                    "another_row": between_rows(each.values, each.values),
                    "another_background": moved.get(label),
                }
                for label, each in first.items()
            },
        }

    def _refits(
        self, train: Any, probe: Probe, effects: Effects, shap: Any, bar: Any
    ) -> tuple[dict[str, Any], dict[str, Effects]]:
        scores, others, fits = {}, {}, [[shap]]
        for name, model in self.rivals(train).items():
            model.fit(copy_of(train[0]), train[1])
            scores[name], others[name] = self.task(model)["scores"], probe.ask(model)
            bar.update()
        for number in range(N_REFITS):
            model = fresh_twin(chosen_model(self.estimator), derive_seed(self.seed, 100 + number))
            subject = _subject(
                model.fit(copy_of(train[0]), train[1]),
                take_rows(self.X, self.positions),
                self.pool,
                self.seed,
            )
            fits.append([subject.explain(Shap(), self.targets, self.seed)])
            bar.update()
        references = {PLAIN: [others[PLAIN]]} if PLAIN in others else {}
        references["a linear model and boosting"] = [
            each for name, each in others.items() if name != PLAIN
        ]
        names, task = self.subject.feature_names, self.subject.task
        outputs = (
            list(range(task.n_outputs)) if task.picks_one and task.n_outputs > 2 else [self.focus]
        )
        changes = [
            {
                "against": name,
                "jumps": jumps(effects, each, names),
                "reversals": reversals(effects, each, names, set(probe.codec.values), outputs),
            }
            for name, each in references.items()
        ]
        faded = fades(effects, others[PLAIN], names, self.focus) if PLAIN in others else []
        score = pairwise_rank_agreement if len(names) > 1 else lambda a, b: 1.0
        stability = {"n_fits": len(fits), **compare_fits(fits, score)}
        return {
            "scores": scores,
            "changes": changes,
            "faded": faded,
            "stability": stability,
        }, others


def _subject(model: Any, rows: Any, pool: Any, seed: int) -> Subject:
    return prepare(model, rows, "probability", Background.sampled_from(pool, seed), "input")
