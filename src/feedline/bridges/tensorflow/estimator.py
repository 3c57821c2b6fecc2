"""For tf.estimator, whose last release is in TensorFlow 2.15."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedline.bridges.selection import Selection
from feedline.bridges.tensorflow.graph import in_any_graph
from feedline.bridges.tensorflow.serving_graph import ServingGraph
from feedline.bridges.tensorflow.verification import FAILURES, verify_inputs
from feedline.core.errors import PlanError
from feedline.engine.rehearsal import fitted_to_training, rehearse
from feedline.engine.skew import find_skew
from feedline.plan.serving import ServingPlan


def serving_input_fn(plan: ServingPlan, selection: Selection) -> Callable[[], Any]:
    if not hasattr(tf, "estimator"):
        raise PlanError(
            f"TensorFlow {tf.__version__} has no tf.estimator; 2.15 is the last that does. For Keras, use export."
        )
    plan, skew = fitted_to_training(plan), find_skew([plan])
    graph = ServingGraph(plan)
    with skew.explaining(*FAILURES):
        if tf.executing_eagerly():
            verify_inputs(plan, rehearse(plan), "The serving_input_fn")
    skew.tell()

    def receiver() -> Any:
        inputs = {name: tf.compat.v1.placeholder(spec.dtype, spec.shape, name) for name, spec in graph.specs.items()}
        features, export = selection.arrange(in_any_graph(graph.one_batch, inputs)), tf.estimator.export
        return (export.ServingInputReceiver if isinstance(features, dict) else export.TensorServingInputReceiver)(
            features, inputs
        )

    return receiver
